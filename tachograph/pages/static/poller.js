// Fetches in a worker, so that a proxy which is restarting is a state of the page and not an error in it.
onmessage = async ({ data: url }) => {
  try {
    const response = await fetch(url);
    postMessage(response.status < 500 && response.status !== 401 ? await response.text() : null);
  } catch {
    postMessage(null);
  }
};
