// The page is drawn from its URL, and from what is loaded for that URL. Nothing loaded for another one is ever shown.
import { createContext, useContext, useEffect, useState } from "./html.js";

/** `place`, `schema`, `mayChange`, `say`, and `refresh` with the count of its calls in `round`. */
export const Console = createContext();
/** `name`, `status` and `ask`. Every action takes its tenant from here. */
export const Tenant = createContext();

export const currentPlace = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const link = (place) => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value != null))}`;

export function useWindowEvent(name, read) {
  const [value, setValue] = useState(read);
  useEffect(() => {
    const update = () => setValue(read);
    addEventListener(name, update);
    update();
    return () => removeEventListener(name, update);
  }, []);
  return value;
}

/** Going to where the page already is loads it again. */
export function useGo() {
  const { place, refresh } = useContext(Console);
  return (next, { replace = false } = {}) => {
    const sorted = (each) => link(Object.fromEntries(Object.entries(each).sort()));
    if (sorted(next) === sorted(place)) refresh();
    else location[replace ? "replace" : "assign"](link(next));
  };
}

/** A refresh keeps the `data` until there is more, so the focus stays. `load` gets a function that says whether it is still wanted. */
export function useLoad(load, inputs, round = useContext(Console).round) {
  const key = JSON.stringify(inputs);
  const [state, setState] = useState({});
  useEffect(() => {
    let isWanted = true;
    const settle = (more) => isWanted && setState((old) => ({ data: old.key === key ? old.data : undefined, key, round, ...more }));
    load(() => isWanted).then((data) => settle({ data }), (error) => settle({ error }));
    return () => (isWanted = false);
  }, [key, round]);
  return state.key === key ? { ...state, isBusy: state.round !== round } : { isBusy: true };
}

/** A link within the tenant that is shown. */
export function useLink() {
  const partition = useContext(Tenant)?.name;
  return (tab, more = {}) => link({ partition, tab, ...more });
}
