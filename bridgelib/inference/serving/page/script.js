// All that comes from a user or the model is shown through textContent, so it stays text.
const element = (id) => document.getElementById(id);
const health = await (await fetch("health")).json();
const classifies = health.kind === "classifier";
let current = null; // the chosen image, and the messages about it so far

element("name").textContent = document.title = health.model;
element("send").textContent = classifies ? "Classify" : "Ask";
element("hint").textContent = classifies
  ? "Classes to choose among, with commas. Leave it empty for the model's own."
  : `Your question.${health.needs_question ? "" : " Leave it empty for a caption."}`;

function show(kind, text) {
  const line = Object.assign(document.createElement("p"), { className: kind, dir: "auto", textContent: text });
  element("talk").append(line);
}

function setStatus(text, className = "") {
  Object.assign(element("status"), { textContent: text, className });
}

async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

async function classify({ image }, text) {
  const names = text.split(/[,،，、]/).map((name) => name.trim()).filter(Boolean);
  const answer = await post("v1/classify", { image, classes: names.length ? names : null, top_k: 3 });
  const lines = answer.top.map(({ label, score }) => `${label}: ${Math.round(100 * score)}%`);
  if (answer.unlike_any_shot) lines.push("This image is unlike those that the model learned from.");
  return lines.join("\n");
}

async function ask({ image, messages }, text) {
  const content = [{ type: "text", text }];
  if (!messages.length) content.unshift({ type: "image_url", image_url: { url: image } });
  const question = { role: "user", content };
  const { message } = (await post("v1/chat/completions", { messages: [...messages, question] })).choices[0];
  messages.push(question, message);
  return message.content;
}

async function send() {
  const asked = current;
  const text = element("text").value.trim();
  element("send").disabled = true;
  setStatus("Working…");
  const outcome = await (classifies ? classify : ask)(asked, text).catch((error) => error);
  if (asked !== current) return; // Another image was chosen meanwhile.
  element("send").disabled = false;
  if (outcome instanceof Error) return setStatus(outcome.message, "error");
  setStatus("");
  if (text) show("question", text);
  show("answer", outcome);
  if (!classifies) element("text").value = "";
}

function choose(file) {
  if (!file) return;
  const reader = new FileReader();
  reader.onerror = () => setStatus(`${file.name} cannot be read. Choose an image file.`, "error");
  reader.onload = () => {
    current = { image: reader.result, messages: [] };
    Object.assign(element("picture"), { src: reader.result, hidden: false });
    element("talk").replaceChildren();
    element("send").disabled = false;
    setStatus("");
    if (!health.needs_question || element("text").value.trim()) send();
  };
  reader.readAsDataURL(file);
}

element("file").onchange = (event) => {
  choose(event.target.files[0]);
  event.target.value = ""; // so that the same file can start a new conversation
};
element("form").onsubmit = (event) => {
  event.preventDefault();
  send();
};
document.onpaste = (event) => choose(event.clipboardData.files[0]);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  choose(event.dataTransfer.files[0]);
};
