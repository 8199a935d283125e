// Why a call brought no response. index.d.ts describes each.

class PacelineError extends TypeError {
  name = this.constructor.name;
  /** @type {number | null} */
  retryAfter = null;
}
class RateLimitedError extends PacelineError {}
class TooLargeError extends PacelineError {}
class UnknownOutcomeError extends PacelineError {}
class UnreachableError extends PacelineError {}
class StoreError extends PacelineError {}

/** @type {Record<string, typeof PacelineError>} */
const KINDS = {
  RateLimited: RateLimitedError,
  TooLarge: TooLargeError,
  UnknownOutcome: UnknownOutcomeError,
  Server: UnreachableError,
  Transport: UnreachableError,
  Unreachable: UnreachableError,
  Store: StoreError,
};

/** @type {(kind: string, message: string, retryAfter?: number | null, cause?: unknown) => PacelineError} */
function errorFor(kind, message, retryAfter = null, cause = null) {
  const error = new (KINDS[kind] ?? PacelineError)(message, cause ? { cause } : undefined);
  error.retryAfter = retryAfter;
  return error;
}

/**
 * How far an attempt got, or null if the error is not the network's.
 * @type {(error: any) => string | null}
 */
function failureKind(error) {
  const cause = error?.errors?.[0] ?? error;
  const code = String(cause?.code ?? "");
  if (/CERT|UNABLE_TO_VERIFY/.test(code)) return "untrusted";
  if (!code || /INVALID|NOT_SUPPORTED|REQ_CONTENT|MOCK|DESTROYED|CLOSED|ABORTED/.test(code))
    return null;
  const isEarly = /^(connect|getaddrinfo)$/.test(cause.syscall) || code.endsWith("CONNECT_TIMEOUT");
  return isEarly ? "not-sent" : "lost";
}

module.exports = {
  PacelineError,
  RateLimitedError,
  StoreError,
  TooLargeError,
  UnknownOutcomeError,
  UnreachableError,
  errorFor,
  failureKind,
};
