// User text is inserted only with append(), so it is never parsed as HTML.
const { fields, questions, minShare, items } = JSON.parse(document.getElementById("data").textContent);
const form = document.getElementById("controls");
const resultCount = document.getElementById("result-count");
const itemList = document.getElementById("rows");
const showMoreButton = document.getElementById("show-more");
const PAGE_SIZE = 25;
const getMaxIntervalWidth = (answer) => Math.max(0, ...answer.shares.map(([, , , low = 0, high = 0]) => high - low));
const SORT_KEYS = {
  disputed: (answer) => -answer.disagreement,
  agreed: (answer) => answer.disagreement,
  uncertain: (answer) => -getMaxIntervalWidth(answer),
  votes: (answer) => -answer.voterCount,
  added: (_, item) => item.key,
};
const FILTERS = {
  all: () => true,
  split: (answer) => answer.hasSplitVotes,
  unanimous: (answer) => !answer.hasSplitVotes,
  explained: (answer) => answer.explanations.some(([, isHuman]) => isHuman),
  heldOut: (_, item) => item.heldOut,
};
let matchingItems = [];
let displayLimit = PAGE_SIZE;

function createElement(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const createUserText = (tag, className, text) => Object.assign(createElement(tag, className, text), { dir: "auto" });
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const normalizeText = (text) => text.normalize("NFKC").toLowerCase();

function renderShare(name, voteCount, percent, low, high) {
  const [track, range, marker] = [createElement("span", "track"), createElement("i", ""), createElement("i", "")];
  if (low !== undefined) range.style.cssText = `left:${low}%;width:${high - low}%`;
  marker.style.left = `${percent}%`;
  if (percent !== undefined) track.append(range, marker);
  const percentText = percent === undefined ? "" : `${percent}%` + (low === undefined ? "" : ` (${low}–${high})`);
  const voteLabel = createElement("b", "", voteCount ? formatCount(voteCount, "vote") : "");
  const percentLabel = createElement("span", "", percentText);
  return createElement("div", "share", createUserText("span", "", name), voteLabel, track, percentLabel);
}

function renderExplanation([, isHuman, swapped, text]) {
  const source = createElement("span", isHuman ? "tag human" : "tag model", isHuman ? "person" : "model");
  const order = swapped ? createElement("small", "", " saw the two texts in the other order") : "";
  return createElement("div", "explanation", source, order, createUserText("p", "text", text));
}

// One column per answer, so that the minority's explanations are displayed next to the majority's.
function renderExplanationColumns(explanations, getLabelName) {
  const columns = new Map();
  for (const explanation of explanations) {
    const answer = formatAnswer(explanation[0], getLabelName);
    if (!columns.has(answer)) {
      const heading = createUserText("h4", "", `Reasons for ${answer}`);
      columns.set(answer, createElement("div", "explanation-column", heading));
    }
    columns.get(answer).append(renderExplanation(explanation));
  }
  return createElement("div", "explanation-columns", ...columns.values());
}

const formatAnswer = (indices, getLabelName) => indices.map(getLabelName).join(" + ") || "none of these";

function describeOmittedLabels(answer, { labels, isMultiLabel }) {
  const omitted = `Not shown: ${formatCount(labels.length - answer.shares.length, "label")} with no vote`;
  if (answer.shares.every(([, , percent]) => percent === undefined)) return `${omitted}.`;
  const total = isMultiLabel ? "" : `, ${answer.omittedPercent ?? 0}% in all`;
  return `${omitted} and a share under ${100 * minShare}%${total}.`;
}

function renderFlaggedVote(annotator, [indices, seconds], getLabelName) {
  const answer = createElement("b", "", createElement("bdi", "", formatAnswer(indices, getLabelName)));
  return createElement("p", "note vote", `${annotator} chose `, answer, seconds === null ? "" : ` in ${seconds} s`);
}

function renderItem(item) {
  const annotator = form.elements.annotator.value;
  const statistics = createElement("div", "statistics");
  const explanations = [];
  item.answers.forEach((answer, questionIndex) => {
    if (!answer) return;
    const { labels, text } = questions[questionIndex];
    const getLabelName = (label) => (questionIndex === 0 && item.options?.[label]) || labels[label];
    const notes = [formatCount(answer.voterCount, "voter"), `disagreement ${answer.disagreement.toFixed(2)}`];
    if (answer.mean) notes.push(`mean ${answer.mean[0]} (${answer.mean[1]} to ${answer.mean[2]})`);
    if (questions.length > 1) statistics.append(createUserText("h4", "", text));
    const vote = answer.flaggedVotes?.[annotator];
    if (vote) statistics.append(renderFlaggedVote(annotator, vote, getLabelName));
    statistics.append(...answer.shares.map(([label, ...rest]) => renderShare(getLabelName(label), ...rest)));
    if (answer.shares.length < labels.length) {
      statistics.append(createElement("p", "muted", describeOmittedLabels(answer, questions[questionIndex])));
    }
    statistics.append(createElement("p", "muted", notes.join(" · ")));
    if (!answer.explanations.length) return;
    if (questions.length > 1) explanations.push(createUserText("p", "muted full-width", text));
    explanations.push(renderExplanationColumns(answer.explanations, getLabelName));
  });
  const metadata = createElement("p", "muted", createElement("bdi", "", item.id), item.heldOut ? " · held out" : "");
  if (item.group) metadata.append(" · group ", createElement("bdi", "", item.group));
  const texts = item.texts.flatMap((text, index) => [
    fields.length > 1 ? createUserText("h4", "", fields[index]) : "",
    createUserText("p", "text", text),
  ]);
  return createElement("article", "", createElement("div", "", metadata, ...texts), statistics, ...explanations);
}

function buildSearchText(item) {
  const explanations = item.answers.flatMap((answer) => answer?.explanations.map(([, , , text]) => text) ?? []);
  return normalizeText([item.id, item.group ?? "", ...item.texts, ...(item.options ?? []), ...explanations].join("\n"));
}

function renderFirstItems(itemCount) {
  itemList.append(...matchingItems.slice(itemList.children.length, itemCount).map(renderItem));
  while (itemList.children.length > itemCount) itemList.lastChild.remove();
  showMoreButton.hidden = itemList.children.length === matchingItems.length;
  const renderedCount = itemList.children.length.toLocaleString("en");
  resultCount.textContent = `${renderedCount} of ${formatCount(matchingItems.length, "item")} shown`;
}

function renderMatchingItems() {
  const { search, question, sort, show, label, annotator } = Object.fromEntries(new FormData(form));
  const words = normalizeText(search).split(/\s+/).filter(Boolean);
  const getSortKey = (item) => SORT_KEYS[sort](item.answers[question], item);
  matchingItems = items.filter((item) => {
    const answer = item.answers[question];
    if (!answer || !FILTERS[show](answer, item) || (label !== "" && answer.topLabel !== Number(label))) return false;
    if (annotator && !answer.flaggedVotes?.[annotator]) return false;
    return words.every((word) => (item.searchText ??= buildSearchText(item)).includes(word));
  });
  matchingItems.sort((a, b) => getSortKey(a) - getSortKey(b));
  itemList.replaceChildren();
  renderFirstItems(displayLimit);
}

function updateLabelOptions() {
  const { labels } = questions[form.elements.question.value];
  form.elements.label.replaceChildren(new Option("any", ""), ...labels.map((name, index) => new Option(name, index)));
}

// The view state is stored in the history entry, so it persists across back navigation and reloads.
function saveViewState() {
  history.replaceState({ displayLimit, formValues: Object.fromEntries(new FormData(form)) }, "");
}

function restoreViewState() {
  form.elements.question.append(...questions.map(({ name, text }, index) => new Option(name || text, index)));
  updateLabelOptions();
  displayLimit = history.state?.displayLimit ?? PAGE_SIZE;
  for (const [name, value] of Object.entries(history.state?.formValues ?? {})) {
    const control = form.elements[name];
    control.value = value;
    if (control.selectedIndex === -1) control.selectedIndex = 0; // the report was regenerated without this option
    if (name === "question") updateLabelOptions();
  }
  renderMatchingItems();
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", (event) => {
  if (event.target.name === "question") updateLabelOptions();
  displayLimit = PAGE_SIZE;
  renderMatchingItems();
  saveViewState();
});
for (const link of document.querySelectorAll("[data-annotator]")) {
  link.addEventListener("click", () => {
    const { annotator } = link.dataset;
    const hasFlaggedVote = (_, index) => items.some((item) => item.answers[index]?.flaggedVotes?.[annotator]);
    const question = questions.findIndex(hasFlaggedVote);
    form.reset();
    // The most disputed items would make anyone look careless, so the order is neutral.
    const formValues = { annotator, question, sort: "added" };
    for (const [name, value] of Object.entries(formValues)) form.elements[name].value = value;
    form.elements.question.dispatchEvent(new Event("input", { bubbles: true }));
  });
}
showMoreButton.addEventListener("click", () => {
  renderFirstItems((displayLimit += PAGE_SIZE));
  saveViewState();
});
addEventListener("hashchange", saveViewState);
addEventListener("beforeprint", () => {
  const closedDetails = document.querySelectorAll("details:not([open])");
  for (const details of closedDetails) details.open = true;
  renderFirstItems(matchingItems.length);
  const restoreScreenView = () => {
    for (const details of closedDetails) details.open = false;
    renderFirstItems(displayLimit);
  };
  addEventListener("afterprint", restoreScreenView, { once: true });
});
restoreViewState();
