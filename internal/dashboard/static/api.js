// The token moves from the link to this tab's storage, so that it is in no bookmark or screenshot.
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  sessionStorage.token = token;
  history.replaceState(null, "", location.pathname);
}
takeToken();
addEventListener("hashchange", takeToken);

export async function ask(path, query = {}, method = "GET") {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const response = await fetch(`api/${path}?${new URLSearchParams(given)}`, { method, headers: { Authorization: `Bearer ${sessionStorage.token}` } })
    .catch(() => { throw new Error("The server does not answer. If it has restarted, get a new link with: scaler dashboard"); });
  if (response.status === 401) throw new Error("This link has no valid token. Get a new one with: scaler dashboard");
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

// repeat runs work now and then while the page is in view, and returns a way to run it at once.
// Work is given a test of whether a later run has replaced it.
export function repeat(milliseconds, work) {
  let latest = 0, timer;
  async function run() {
    const mine = ++latest;
    clearTimeout(timer);
    try {
      if (!document.hidden || mine === 1) await work(() => mine !== latest);
    } finally {
      if (mine === latest) timer = setTimeout(run, milliseconds);
    }
  }
  queueMicrotask(run);
  return run;
}
