/** A number of seconds, or text such as `"500ms"` or `"5m"`. */
export type Duration = number | string;
export type Priority = "high" | "normal" | "low";

/** None is needed. Each may also be written as the command's flag of that name is. */
export interface Settings {
  limits?: string | string[];
  concurrency?: number;
  profile?: string;
  /** A count, or below 1 a share. */
  reserve?: number | string;
  maxWait?: Duration;
  /** How long the server may stay silent in one attempt. The wait before it does not count. */
  timeout?: Duration;
  idempotent?: boolean;
  quota?: string;
  priority?: Priority;
  slots?: number;
  store?: string;
  requireStore?: boolean;
}

/** What may be said of one call. */
export interface CallOptions {
  priority?: Priority;
  /** In the API's tokens or points. */
  cost?: number;
  maxWait?: Duration;
}

export type PacedFetch = (
  input: string | URL | Request,
  init?: RequestInit & { paceline?: CallOptions },
) => Promise<Response>;

/** The built-in `fetch`, paced. */
export const fetch: PacedFetch;

/** The same, with settings. */
export function createFetch(settings?: Settings): PacedFetch;

/**
 * Paces `fetch` and undici throughout the program, for all hosts or those named, such as
 * `"api.example.com"` or `"*.example.com"`. A second call replaces the first. Returns `uninstall`.
 */
export function install(settings?: Settings & { hosts?: string | string[] }): () => void;

/** Undoes `install`. */
export function uninstall(): void;

/** Paces an undici dispatcher of your own: `new Agent().compose(interceptor())`. */
export function interceptor(settings?: Settings): <Dispatch>(dispatch: Dispatch) => Dispatch;

/** The seconds that a response's request spent in the queue and between attempts. */
export function waited(response: { headers: object }): number;

/** Each quota that this process has used. */
export function status(): QuotaStatus[];

export interface QuotaStatus {
  name: string;
  limits: LimitStatus[];
  inFlight: number;
  waiting: number;
  /** Why its first request waits. */
  reason: string | null;
  /** For how many seconds, if that is known. */
  wait: number | null;
  refusals: number;
}

export interface LimitStatus {
  name: string;
  scope: string;
  unit: string;
  limit: number;
  remaining: number | null;
  /** In seconds from now. */
  reset: number | null;
}

/** What the diagnostics channel `paceline:wait` carries. */
export interface LongWait extends Pick<QuotaStatus, "reason" | "wait" | "waiting"> {
  quota: string;
  message: string;
}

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
