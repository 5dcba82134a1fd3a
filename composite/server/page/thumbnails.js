// Thumbnails of stored images. They require the token, so an <img> cannot load them by URL.

import { fetchContent } from "./api.js";
import { createElement } from "./dom.js";
import { getVersion } from "./store.js";

const STRIP_LENGTH = 3,
  MAX_CACHE_SIZE = 1000;
const strips = new Map(),
  photos = new Map(),
  loaders = new WeakMap();

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      loaders.get(target)();
    }
  },
  { rootMargin: "200px" },
);

function loadWhenVisible(element, load) {
  loaders.set(element, load);
  observer.observe(element);
  return element;
}

function storeEntry(cache, key, value) {
  cache.delete(key);
  cache.set(key, value);
  if (cache.size > MAX_CACHE_SIZE) cache.delete(cache.keys().next().value);
  return value;
}

/** Return the first images of the class `name`. Cached ones show until they are revalidated. */
export function createThumbnailStrip(name) {
  const strip = createElement("span", { className: "strip" });
  const renderImages = (urls) =>
    strip.replaceChildren(...urls.map((src) => createElement("img", { src, alt: "" })));
  renderImages(strips.get(name)?.urls ?? []);
  return loadWhenVisible(strip, async () => {
    let entry = strips.get(name);
    if (!entry || entry.version !== getVersion()) {
      const request = fetchContent("photos", { name, limit: STRIP_LENGTH });
      entry = storeEntry(strips, name, { ...entry, version: getVersion(), request });
    }
    try {
      renderImages((entry.urls = await entry.request));
    } catch {
      strips.delete(name); // the class was removed, or the connection is lost
    }
  });
}

/** Return the stored image `id`. An ID is a content hash, so its thumbnail never changes. */
export function createThumbnail(id) {
  const frame = createElement("span", { className: "thumbnail" });
  const renderImage = (src) => frame.replaceChildren(createElement("img", { src, alt: "" }));
  if (photos.has(id)) {
    renderImage(photos.get(id));
    return frame;
  }
  return loadWhenVisible(frame, async () => {
    try {
      const bytes = await (await fetchContent("photos/thumbnail", { id })).arrayBuffer();
      const encoded = btoa(
        Array.from(new Uint8Array(bytes), (b) => String.fromCharCode(b)).join(""),
      );
      renderImage(storeEntry(photos, id, `data:image/jpeg;base64,${encoded}`));
    } catch (error) {
      frame.textContent = error.status === 404 ? "Not cached" : "Not loaded";
    }
  });
}
