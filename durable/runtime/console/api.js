// Calls to the admin API. Every failure becomes a Failure with a message for the operator.
const TIMEOUT_MS = 120_000;
const ATTEMPTS = 4;

export class Failure extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export const session = {
  get secret() {
    return sessionStorage.getItem("secret");
  },
  set secret(value) {
    value == null ? sessionStorage.removeItem("secret") : sessionStorage.setItem("secret", value);
    dispatchEvent(new Event("secretchange"));
  },
};

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${/[.?]$/.test(text) ? "" : "."}`;
const wrongSecret = () => new Failure("That is not the admin secret.", 401);
export const given = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value != null && value !== ""));

/** Gives the response if it is a success. */
export async function send(action, params, { secret = session.secret, headers, ...options } = {}) {
  if (/\p{Cc}/u.test(secret)) throw wrongSecret();
  const authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(secret))}`; // A header takes bytes.
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value != null));
  const doubt = options.method ? " The change may or may not have been made." : "";
  const response = await fetch(`${action}?${query}`, { ...options, headers: { ...headers, authorization }, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Failure(`The server did not answer.${doubt}`);
  });
  if (response.ok) return response;
  if (response.status === 401) {
    if (secret === session.secret) session.secret = null;
    throw wrongSecret();
  }
  const message = (await response.json().catch(() => null))?.message;
  throw new Failure(message ? sentence(String(message)) : `The server answered with error ${response.status}.${doubt}`, response.status);
}

const json = (response) =>
  response.json().catch(() => {
    throw new Failure("The server's answer was cut off, or is not the admin API's.");
  });

export const get = (action, params = {}, options = {}) => send(action, params, options).then(json);
export const post = (action, partition, body = {}) => send(action, { partition }, { method: "POST", body: JSON.stringify(body) }).then(json);

/** For one step of a long action, which may be repeated. */
export async function patiently(call) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await call();
    } catch (error) {
      if (!error.isPassing || attempt === ATTEMPTS) throw error;
      await new Promise((resolve) => setTimeout(resolve, 200 * 2 ** attempt));
    }
  }
}

/** `step` gets the answer before. */
export async function untilDone(step) {
  let answer = {};
  while (!answer.done) answer = await patiently(() => step(answer));
  return answer;
}
