// Shows a paid study's participant the link to the withdrawal page.
document.addEventListener("DOMContentLoaded", () => {
  const href = `${window.APP_SETTINGS.hostname}/hjd-al/withdraw`;
  // Label Studio's router intercepts clicks on plain links.
  const link = { id: "hjd-withdraw", textContent: "Withdraw", href, onclick: () => location.assign(href) };
  document.body.append(Object.assign(document.createElement("a"), link));
});
