export {
  PacelineError,
  RateLimitedError,
  StoreError,
  TooLargeError,
  UnknownOutcomeError,
  UnreachableError,
} from "./lib/errors.js";
export { createFetch, fetch } from "./lib/fetch.js";
