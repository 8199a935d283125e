// CommonJS, in a form whose names `import` can find too.
// First, so that a bundle which cannot load it says what to do.
require("./lib/native.js");
const errors = require("./lib/errors.js");
const { createFetch, fetch } = require("./lib/fetch.js");
const { install, interceptor, uninstall } = require("./lib/install.js");
const { status, waited } = require("./lib/status.js");

exports.PacelineError = errors.PacelineError;
exports.RateLimitedError = errors.RateLimitedError;
exports.StoreError = errors.StoreError;
exports.TooLargeError = errors.TooLargeError;
exports.UnknownOutcomeError = errors.UnknownOutcomeError;
exports.UnreachableError = errors.UnreachableError;
exports.createFetch = createFetch;
exports.fetch = fetch;
exports.install = install;
exports.interceptor = interceptor;
exports.status = status;
exports.uninstall = uninstall;
exports.waited = waited;
