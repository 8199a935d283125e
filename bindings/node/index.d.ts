/** Each is written as the command's flag of that name is. None is needed. */
export interface Settings {
  limits?: string[];
  concurrency?: number;
  profile?: string;
  reserve?: string;
  maxWait?: string;
  idempotent?: boolean;
  quota?: string;
  priority?: "high" | "normal" | "low";
  slots?: number;
  store?: string;
  requireStore?: boolean;
}

/** The built-in `fetch`, paced. */
export const fetch: typeof globalThis.fetch;

/** The same, with settings. */
export function createFetch(settings?: Settings): typeof globalThis.fetch;

/** Why a call brought no response. As with the built-in `fetch`, it is a `TypeError`. */
export class PacelineError extends TypeError {
  /** The seconds until another try may succeed, if that is known. */
  retryAfter: number | null;
}
/** A limit will not allow the request within `maxWait`. It was not carried out. */
export class RateLimitedError extends PacelineError {}
/** The request costs more than the whole limit. */
export class TooLargeError extends PacelineError {}
/** A write may or may not have been carried out. Look before sending it again. */
export class UnknownOutcomeError extends PacelineError {}
/** The server cannot be reached or trusted, or keeps failing. */
export class UnreachableError extends PacelineError {}
/** The shared store refused the password, or it failed and is required. */
export class StoreError extends PacelineError {}
