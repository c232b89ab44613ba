// Sends files to the server, and follows each to its report.
"use strict";
const POLL_MILLISECONDS = 250;

async function callApi(address, method = "GET") {
  const response = await fetch(address, { method }).catch(() => {
    throw new Error("The server does not answer. Is it still running?");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response.status === 204 ? null : response.json();
}

async function sendFile(file, onProgress) {
  const { error } = await callApi(`/api/page/room/${file.size}`);
  if (error) throw new Error(error);
  const form = new FormData();
  form.append("keep", document.getElementById("keep").checked);
  form.append("modified", file.lastModified / 1000);
  form.append("file", file);
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.upload.onprogress = ({ loaded, total }) =>
      loaded < total ? onProgress(`Uploading: ${formatSize(loaded)} of ${formatSize(total)}`, loaded / total) : onProgress("Storing");
    request.onload = () => (request.status === 202 ? resolve(request.response) : reject(new Error(request.response?.error ?? request.statusText)));
    request.onerror = () => reject(new Error("The upload broke off. If this is a folder, pack it with tar or zip first."));
    request.open("POST", "/api/dumps");
    request.send(form);
  });
}

async function waitForReport(id, onProgress) {
  for (;;) {
    const { status, error, stage, stage_done: done } = await callApi(`/api/dumps/${id}`);
    if (status === "done") return id;
    if (status === "failed") throw new Error(error);
    onProgress(stage ?? (status === "queued" ? "Waiting for its turn" : "Starting"), done);
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

function addUploadRow(name) {
  const [label, bar] = [element("span", { className: "muted" }, "Waiting"), element("progress", { ariaLabel: name })];
  document.getElementById("uploads").append(element("li", {}, element("b", {}, name), label, bar));
  return {
    show(text, done = null) {
      label.textContent = text;
      if (done === null) bar.removeAttribute("value");
      else bar.value = done;
    },
    end(outcome) {
      label.replaceWith(outcome);
      bar.remove();
    },
  };
}

// Each job is [name, send]. They are sent in turn, and analyzed meanwhile. One alone leads straight to its report.
async function analyzeAll(jobs) {
  let previous = Promise.resolve();
  const ids = await Promise.all(jobs.map(async ([name, send]) => {
    const row = addUploadRow(name);
    const sent = previous.then(() => send(row.show));
    previous = sent.catch(() => {});
    try {
      const id = await waitForReport((await sent).id, row.show);
      row.end(element("a", { href: `/dumps/${id}` }, "Open the report"));
      return id;
    } catch (error) {
      row.end(element("span", { className: "failed", role: "alert" }, error.message));
      return null;
    }
  }));
  if (document.querySelector("#uploads progress")) return;
  if (!ids.includes(null)) location.assign(ids.length === 1 ? `/dumps/${ids[0]}` : "/");
  else if (ids.some(Boolean)) document.getElementById("refresh").hidden = false; // leaving would hide the errors
}

function analyzeFiles(files) {
  if (files.length) analyzeAll([...files].map((file) => [file.name, (onProgress) => sendFile(file, onProgress)]));
}

document.getElementById("files").addEventListener("change", ({ target }) => {
  analyzeFiles(target.files);
  target.value = "";
});
document.getElementById("paste").addEventListener("submit", (event) => {
  event.preventDefault();
  analyzeFiles([new File([event.target.querySelector("textarea").value], "pasted text")]);
});
for (const button of document.querySelectorAll("[data-sample]")) {
  const { sample, file } = button.dataset;
  button.addEventListener("click", () => analyzeAll([[file, () => callApi(`/api/page/samples/${sample}`, "POST")]]));
}
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") analyzeFiles(event.dataTransfer.files);
  });
}
// A page that comes back through the Back button would lack the new report.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
