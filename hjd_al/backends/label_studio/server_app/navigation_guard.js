// Label Studio's client-side routing bypasses the server. This forces a page load when the user leaves the labeling
// stream or a response requests a redirect, so that the server's access control applies.
(() => {
  const nativeFetch = window.fetch.bind(window);
  const streamUrl = location.href;
  const redirectTo = (url) => new Promise(() => location.replace(url)); // never resolves

  window.fetch = async (...request) => {
    if (!new URLSearchParams(location.search).has("labeling")) return redirectTo(streamUrl);
    const response = await nativeFetch(...request);
    const redirectUrl = response.headers.get("X-Hjd-Go-To");
    return redirectUrl ? redirectTo(redirectUrl) : response;
  };
})();
