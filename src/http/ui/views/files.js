// The files in the directory of a session or a run.

import { call, download, request, runPath, sessionPath, withQuery } from "../lib/api.js";
import { box, button, element, heading, linkButton, note } from "../lib/dom.js";
import { exact } from "../lib/exact.js";
import { ago, bytes } from "../lib/format.js";
import { runLink, sessionLink } from "../lib/links.js";
import { Problem } from "../lib/problem.js";
import { keyed, show } from "../lib/show.js";
import { toast } from "../lib/toast.js";

/** How long the browser gets to take a download from memory. */
const SAVING_MS = 60_000;

/** @typedef {{ title: string, back: string, canUpload: boolean, url(path: string): string, link(path: string): string }} Source */

const filesAt = (/** @type {string} */ path) => ["/files", ...path.split("/").filter(Boolean).map(encodeURIComponent)].join("/");

/** @param {SessionName} session @returns {Source} */
export const sessionFiles = (session) => ({
  title: session.name,
  back: sessionLink(session),
  canUpload: true,
  url: (path) => withQuery(sessionPath(session.name, filesAt(path)), { harness: session.harness, key: session.key }),
  link: (path) => sessionLink(session, "/files", { path }),
});

/** @param {string} id @returns {Source} */
export const runFiles = (id) => ({
  title: `run ${id}`,
  back: runLink(id),
  canUpload: false,
  url: (path) => runPath(id, filesAt(path)),
  link: (path) => withQuery(runLink(id, "/files"), { path }),
});

/** A plain link could not send the bearer. @param {Blob} content @param {string} name */
function save(content, name) {
  // The blob has the page's origin, so it must have no type that a browser would run.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
}

/** @param {Source} source @param {string} directory @returns {View} */
export function filesView(source, directory) {
  const [rows, problem] = [box("stack"), new Problem()];
  // A transfer may be slow, and goes on if the user leaves the view.
  const { signal } = new AbortController();
  /** @type {FileEntry[]} */
  let entries = [];

  const chooser = element("input", { type: "file", multiple: true, hidden: true });
  const upload = button("Upload", () => chooser.click(), "primary");
  chooser.addEventListener("change", () => {
    const files = [...(chooser.files ?? [])];
    chooser.value = "";
    problem.attempt(async () => {
      for (const body of files) {
        if (entries.some(({ name }) => name === body.name) && !confirm(`Replace ${body.name}?`)) continue;
        await request(source.url(`${directory}/${body.name}`), { method: "PUT", body, signal });
        toast(`Uploaded ${body.name}.`);
      }
    }, upload);
  });

  function drawEntry(/** @type {FileEntry} */ { name, path, type, size, modified_at }) {
    const label = element("span", { className: "path" }, exact(type === "directory" ? `${name}/` : name));
    const detail = type === "file" ? `${bytes(size)}, ${ago(modified_at)}` : type === "directory" ? "" : type;
    const content = box("row-title", label, element("small", {}, detail));
    if (type === "directory") return element("a", { className: "row", href: source.link(path) }, content);
    if (type !== "file") return box("row", content);
    const onclick = () => problem.attempt(async () => save(await download(source.url(path), signal), name), rows);
    return element("button", { className: "row", title: "Download", onclick }, content);
  }

  const parent = directory && linkButton("Up", source.link(directory.split("/").slice(0, -1).join("/")));
  const actions = box("actions", parent, linkButton("Conversation", source.back), source.canUpload && upload, chooser);
  return {
    title: `Files of ${source.title}`,
    node: box("view", heading(`Files of ${source.title}`), box("bar", element("span", { className: "path" }, exact(`/${directory}`)), actions), problem.node, rows),
    async refresh() {
      /** @type {Page<FileEntry>} */
      const listing = await call(source.url(directory));
      entries = listing.data.toSorted((one, other) => Number(other.type === "directory") - Number(one.type === "directory"));
      show(
        rows,
        entries.length ? box("rows", ...entries.map((it) => keyed(it.name, drawEntry(it)))) : note("This directory is empty."),
        listing.has_more && note(`Only the first ${entries.length} entries are shown.`),
      );
    },
  };
}
