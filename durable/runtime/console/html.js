// Whatever is put into a template becomes text or an attribute's value, never markup.
import { h, htm } from "./vendor-preact.js";

export const html = htm.bind(h);
export { createContext, render, useContext, useEffect, useLayoutEffect, useRef, useState } from "./vendor-preact.js";
