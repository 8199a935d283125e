// Why a call brought no response. index.d.ts describes each.

export class PacelineError extends TypeError {
  name = this.constructor.name;
  /** @type {number | null} */
  retryAfter = null;
}
export class RateLimitedError extends PacelineError {}
export class TooLargeError extends PacelineError {}
export class UnknownOutcomeError extends PacelineError {}
export class UnreachableError extends PacelineError {}
export class StoreError extends PacelineError {}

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

/** @type {(failure: any, cause: unknown) => PacelineError} */
export function errorFor(failure, cause) {
  const [kind, message, retryAfter] = JSON.parse(failure.message);
  const error = new (KINDS[kind] ?? PacelineError)(message, cause ? { cause } : undefined);
  error.retryAfter = retryAfter;
  return error;
}

/**
 * How far an attempt got, or null if the error is not the network's.
 * @type {(error: any) => string | null}
 */
export function failureKind(error) {
  const cause = error?.cause?.errors?.[0] ?? error?.cause;
  const code = String(cause?.code ?? "");
  if (/CERT|UNABLE_TO_VERIFY/.test(code)) return "untrusted";
  const isMistake = /INVALID|NOT_SUPPORTED|REQ_CONTENT/.test(code);
  if (!(error instanceof TypeError) || !code || isMistake) return null;
  const isEarly = /^(connect|getaddrinfo)$/.test(cause.syscall) || code.endsWith("CONNECT_TIMEOUT");
  return isEarly ? "not-sent" : "lost";
}
