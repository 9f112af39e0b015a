// Preserves answers across network failures and expired sessions, and polls for the next round.
// It intercepts the page's fetch requests, so it is independent of the labeling config.
(() => {
  const USER_HASH = document.currentScript.dataset.userHash;
  // Responses that came with the page, by path. The owner's page has none.
  const PRELOADED = JSON.parse(document.getElementById("hjd-preloaded")?.text ?? '{"headers": {}, "bodies": {}}');
  const OUTBOX_KEY_PREFIX = `hjd-al answer ${USER_HASH} `;
  const INITIAL_TIMEOUT_MS = 30_000;
  const MAX_TIMEOUT_MS = 120_000;
  const RETRY_DELAY_MS = 2_000;
  const POLL_INTERVAL_MS = 5_000;
  const ACTIVITY_INTERVAL_MS = 20_000;
  const MAX_READING_MS = 120_000; // after this time without input, a visible page counts as abandoned
  const MAX_SERVER_ERRORS = 5;
  const NO_TASK_MESSAGE = "There is no item for you right now. When more come, this page goes on by itself.";

  const nativeFetch = window.fetch.bind(window);
  const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  const waitForever = () => new Promise(() => {});
  const isLabelingStream = () => new URLSearchParams(location.search).has("labeling");
  const readJsonBody = (response) => response.clone().json().catch(() => ({}));

  // Notices

  const notices = new Map(); // by topic; the latest is shown

  // Label Studio's router intercepts clicks on plain links, and would not reload the page.
  const buildReloadLink = () => ({ textContent: "Go on", href: location.href, onclick: () => location.reload() });

  /** Shows `text` and an optional `link` for `topic`. Without `text`, removes the topic's notice. */
  function setNotice(topic, text, link) {
    if (notices.get(topic)?.text === text) return;
    notices.delete(topic);
    if (text) notices.set(topic, { topic, text, link });
    document.getElementById("hjd-notice")?.remove();
    const latest = [...notices.values()].at(-1);
    if (!latest) return;
    const element = Object.assign(document.createElement("div"), { id: "hjd-notice", textContent: latest.text });
    element.setAttribute("role", "alert");
    element.dataset.topic = latest.topic;
    if (latest.link) element.append(Object.assign(document.createElement("a"), latest.link));
    document.body.append(element);
  }

  function updateConnectionNotice(response) {
    const outboxHint = "An answer that you submit is kept in this browser, and sent";
    if (response?.status === 401) {
      const href = `${window.APP_SETTINGS.hostname}/user/login/?next=${encodeURIComponent(location.pathname + location.search)}`;
      const text = `You are signed out. Open the link that you were given again, in this browser. ${outboxHint} once you are back.`;
      setNotice("connection", text, { textContent: "Or sign in with your password", href, target: "_blank" });
    } else if (isTransientFailure(response)) {
      setNotice("connection", `The server cannot be reached. ${outboxHint} as soon as the connection is back.`);
    } else {
      setNotice("connection");
    }
  }

  // Retries

  const isTransientFailure = (response) => !response || [401, 429].includes(response.status) || response.status >= 500;

  let configVersion = PRELOADED.headers["X-Hjd-Page"]; // the digest of the labeling config that this tab loaded
  const getConfigVersion = (response) => response?.headers.get("X-Hjd-Page");

  /** Returns the buffered response, or null after a network error or timeout. */
  async function fetchOnce(url, options, signal = AbortSignal.timeout(INITIAL_TIMEOUT_MS)) {
    const headers = new Headers(options.headers);
    headers.set("X-Hjd-Person", USER_HASH);
    let response;
    try {
      // The timeout also aborts a complete response whose body is still unread, so the caller gets a copy.
      const original = await nativeFetch(url, { ...options, headers, signal });
      const body = await original.arrayBuffer();
      response = new Response(body.byteLength ? body : null, original);
    } catch {
      response = null;
    }
    updateConnectionNotice(response);
    configVersion ??= getConfigVersion(response);
    return response;
  }

  /** Retries transient failures. Status 500 is returned after MAX_SERVER_ERRORS, for Label Studio to display. */
  async function fetchWithRetry(url, options) {
    let timeoutMs = INITIAL_TIMEOUT_MS;
    for (let errorCount = 0; ; await sleep(RETRY_DELAY_MS)) {
      const signal = AbortSignal.timeout(timeoutMs);
      const response = await fetchOnce(url, options, signal);
      if (!isTransientFailure(response)) return response;
      // With a fixed timeout, a request to a slow server would never succeed.
      if (signal.aborted) timeoutMs = Math.min(2 * timeoutMs, MAX_TIMEOUT_MS);
      if (response?.status === 500 && ++errorCount === MAX_SERVER_ERRORS) return response;
    }
  }

  // Label Studio never retries a script or style sheet that failed or timed out (120 s), and its spinner stays.
  window.addEventListener("unhandledrejection", async ({ reason }) => {
    const isChunkError = reason?.name === "ChunkLoadError" || reason?.code === "CSS_CHUNK_LOAD_FAILED";
    if (!isLabelingStream() || !isChunkError) return;
    await sleep(RETRY_DELAY_MS);
    await fetchWithRetry(`${window.APP_SETTINGS.hostname}/health`, {});
    location.reload();
  });

  // Outbox: an answer stays in localStorage until the server has accepted or rejected it

  const isDuplicate = (response) => response.status === 409; // only the first response was lost
  const isForbidden = (response) => response.status === 403;

  async function sendAnswer(key, { url, method, body }) {
    const response = await fetchWithRetry(url, { method, body, headers: { "Content-Type": "application/json" } });
    if (response.status < 500) localStorage.removeItem(key);
    if (response.ok) setNotice("rejection");
    else if (!isDuplicate(response)) {
      const { message = "Please try again." } = await readJsonBody(response);
      const link = isForbidden(response) ? buildReloadLink() : undefined;
      setNotice("rejection", `Your last answer was not saved. ${message}`, link);
    }
    return response;
  }

  async function submitAnswer(url, { method, body }) {
    const key = OUTBOX_KEY_PREFIX + new URL(url).pathname;
    const answer = { url, method, body };
    hasUnsavedEdit = false;
    localStorage.setItem(key, JSON.stringify(answer));
    if (guidelines) localStorage.setItem(GUIDELINES_SEEN_KEY, guidelines.textContent);
    const response = await sendAnswer(key, answer);
    if (isDuplicate(response)) location.reload();
    // Label Studio's error dialog would advise the user to retry or to contact its support.
    return isDuplicate(response) || isForbidden(response) ? waitForever() : response;
  }

  async function flushOutbox() {
    for (const [key, answer] of Object.entries(localStorage)) {
      if (key.startsWith(OUTBOX_KEY_PREFIX)) await sendAnswer(key, JSON.parse(answer));
    }
  }

  async function cancelSkip(url, options) {
    const response = await fetchWithRetry(url, options);
    if (!isForbidden(response)) return response;
    // Label Studio would show an error dialog, and then an empty form that cannot be submitted.
    setNotice("rejection", `The skip was not cancelled. ${(await readJsonBody(response)).message}`, buildReloadLink());
    return waitForever();
  }

  // Drafts. The server discards those of an earlier answer, which only Update changes.

  let hasUnsavedEdit = false;

  function reportDiscardedEdit() {
    const message = "Your change was not saved. To change an earlier answer, press Update.";
    if (hasUnsavedEdit) window.dataManager.invoke("toast", { message, type: "error", duration: 8_000 });
    hasUnsavedEdit = false;
  }

  /** Submit waits for a pending draft, so drafts are not retried. Label Studio ignores status 404. */
  async function saveDraft(url, options) {
    hasUnsavedEdit ||= url.pathname.includes("/annotations/");
    window.dataManager.lsf.draftToast = () => {}; // "Draft saved successfully" reads as if the answer counted
    const response = await fetchOnce(url, options);
    return isTransientFailure(response) ? new Response("{}", { status: 404 }) : response;
  }

  // Next task

  let pollTimer;

  async function fetchNextTask(url, options) {
    clearTimeout(pollTimer);
    const response = await fetchWithRetry(url, options);
    if ((getConfigVersion(response) ?? configVersion) !== configVersion) {
      location.reload();
      return waitForever();
    }
    if (response.status === 404 || isForbidden(response)) await pollForTask(url, options, response);
    else ["no-tasks", "new-tasks"].forEach((topic) => setNotice(topic));
    return isForbidden(response) ? waitForever() : response;
  }

  /** Shows the `message` of `errorResponse`, and polls even after status 403, since a budget can be raised. */
  async function pollForTask(url, options, errorResponse) {
    const { message = NO_TASK_MESSAGE } = await readJsonBody(errorResponse);
    setNotice("no-tasks", message);
    pollTimer = setTimeout(async () => {
      // A hidden tab must not lease a task that an active annotator could answer.
      const response = document.hidden ? errorResponse : await fetchWithRetry(url, options);
      if (!response.ok) return pollForTask(url, options, response);
      // A reload also updates the guidelines, but must not interrupt the edit of an earlier answer.
      if (document.querySelector(".hjd")) setNotice("new-tasks", "New items have come.", buildReloadLink());
      else location.reload();
    }, POLL_INTERVAL_MS);
  }

  // Activity renews the user's leases, so that a slow reader keeps them and an abandoned page does not

  let lastInputTime = Date.now();
  for (const type of ["pointerdown", "pointermove", "keydown", "input", "wheel"]) {
    addEventListener(type, () => (lastInputTime = Date.now()), { capture: true, passive: true });
  }

  function scheduleActivityReport() {
    clearTimeout(activityTimer);
    activityTimer = setTimeout(() => {
      scheduleActivityReport();
      if (document.hidden || Date.now() - lastInputTime > MAX_READING_MS) return;
      const projectId = location.pathname.match(/\/projects\/(\d+)/)[1];
      fetchOnce(`${window.APP_SETTINGS.hostname}/hjd-al/api/activity/${projectId}`, { method: "POST" });
    }, ACTIVITY_INTERVAL_MS);
  }

  let activityTimer;
  let outboxFlushed;

  window.fetch = async (resource, options = {}) => {
    const url = new URL(resource.url ?? resource, location.href);
    if (!isLabelingStream() || url.origin !== location.origin || !url.pathname.includes("/api/")) {
      return nativeFetch(resource, options);
    }
    // Flush the outbox first, or its tasks would be served again.
    await (outboxFlushed ??= flushOutbox());
    const method = options.method ?? "GET";
    const isNextTask = url.searchParams.get("id") === "next_task";
    if (isNextTask || /\/tasks\/\d+\/?$/.test(url.pathname)) reportDiscardedEdit();
    const preloadedBody = method === "GET" && PRELOADED.bodies[url.pathname.match(/api\/.*[^/]/)?.[0]];
    if (preloadedBody) return Response.json(preloadedBody);
    if (isNextTask) scheduleActivityReport();
    if (method === "GET") return fetchWithRetry(url, options);
    if (isNextTask) return fetchNextTask(url, options);
    if (/\/drafts\b/.test(url.pathname)) return saveDraft(url, options);
    if (/\/annotations(\/\d+)?\/?$/.test(url.pathname)) {
      return method === "DELETE" ? cancelSkip(url, options) : submitAnswer(url.href, options);
    }
    return nativeFetch(resource, options);
  };

  // Form behavior

  document.addEventListener("DOMContentLoaded", () => {
    // With this flag, Update stays disabled when only an explanation was typed.
    const flags = window.APP_SETTINGS?.feature_flags;
    if (flags) flags.fflag_feat_all_leap_1081_reviewer_flow_updates = false;
  });

  // Long guidelines are collapsed by default. Expand them until the user has submitted one answer with this text.
  const GUIDELINES_SEEN_KEY = `hjd-al guidelines ${USER_HASH}`;
  let guidelines;
  new MutationObserver(() => {
    const details = document.querySelector(".hjd details");
    if (!details || details === guidelines) return;
    guidelines = details;
    if (localStorage.getItem(GUIDELINES_SEEN_KEY) !== details.textContent) details.open = true;
  }).observe(document, { childList: true, subtree: true });

  // "None of these" and the labels are mutually exclusive. Hotkeys fire no change event, so observe the DOM.
  const wasNoneChecked = new WeakMap();
  new MutationObserver(() => {
    for (const question of document.querySelectorAll(".hjd-ticks")) {
      const checkboxes = [...question.querySelectorAll("input[type=checkbox]")];
      const noneBox = checkboxes.pop();
      const checkedBoxes = checkboxes.filter((checkbox) => checkbox.checked);
      if (!noneBox?.checked || !checkedBoxes.length) wasNoneChecked.set(question, noneBox?.checked);
      else (wasNoneChecked.get(question) ? noneBox : checkedBoxes[0]).click(); // triggers this observer again
    }
  }).observe(document, { childList: true, attributeFilter: ["class"], subtree: true });

  // Label Studio disables its hotkeys, including Ctrl+Enter, inside a text box.
  document.addEventListener(
    "keydown",
    (event) => {
      const isSubmitHotkey = event.key === "Enter" && (event.ctrlKey || event.metaKey);
      if (!isSubmitHotkey || !event.target.matches(".hjd :is(textarea, input)")) return;
      event.preventDefault();
      event.stopPropagation();
      event.target.blur(); // an edited explanation is committed on blur
      setTimeout(() => document.querySelector("button[name=submit]")?.click());
    },
    { capture: true },
  );
})();
