// The API key is stored in memory only.
let apiKey = "";

export class ApiError extends Error {
  constructor(status, detail, errors = []) {
    super(detail);
    Object.assign(this, { status, errors });
  }
}

export function setApiKey(key) {
  apiKey = key.trim();
}

// Sends a POST request if there is a `body`, and a GET request otherwise.
export async function fetchJson(path, body) {
  const headers = { "Content-Type": "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body }).catch(() => {
    throw new ApiError(0, "The server did not respond");
  });
  const content = await response.json().catch(() => ({ detail: response.statusText }));
  if (!response.ok) throw new ApiError(response.status, content.detail, content.errors);
  return content;
}
