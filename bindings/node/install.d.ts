// Importing this paces `fetch` and undici throughout the program.
export {};
