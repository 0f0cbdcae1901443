// Keeps the page's own files, so that it opens with no network. The data is the replica's business.
const FILES = ["/", "/style.css", "/build/main.js", "/build/worker.js", "/build/sqlite3.wasm"];

addEventListener("install", (event) => event.waitUntil(caches.open("page").then((cache) => cache.addAll(FILES))));

addEventListener("fetch", (event) => {
  const { pathname } = new URL(event.request.url);
  if (FILES.includes(pathname)) event.respondWith(freshOrKept(pathname));
});

async function freshOrKept(path) {
  const cache = await caches.open("page");
  try {
    const response = await fetch(path);
    if (response.ok) await cache.put(path, response.clone());
    return response;
  } catch {
    return cache.match(path);
  }
}
