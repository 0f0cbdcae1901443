// The replica lives in this worker, where SQLite can keep it in the browser's file system.
import { startSyncWorker } from "@syncular/client/worker";

startSyncWorker();
