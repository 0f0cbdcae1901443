// Runs wrangler's command line in this process, with the arguments that standard input holds.
const { words, offline } = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
// Wrangler looks for a newer release of itself when a file has an unknown key, and no setting stops that.
if (offline) require("node:net").Socket.prototype.connect = function () {
  return this.destroy(new Error("this command stays on this machine"));
};
process.argv = [process.argv[0], `${process.argv[2]}/wrangler/wrangler-dist/cli.js`, ...words];
require("node:module").runMain();
