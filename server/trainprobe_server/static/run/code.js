// Shows the code that a job ran.

import { api, showError } from "../lib/api.js";
import { options } from "../lib/widgets.js";
import { factList, fill, h } from "../report/dom.js";

export async function showCode(container, { code: { example, bundle, factory }, script, probe }) {
  if (!bundle) {
    fill(container, h("p", {}, "The built-in example ", h("code", {}, example), "."));
    return;
  }
  const path = `/bundles/${bundle.digest}`;
  const text = h("pre", { tabindex: 0 });
  const open = async (file) => {
    text.textContent = await api(`${path}/file?${new URLSearchParams({ path: file })}`);
  };
  try {
    const files = Object.keys(await api(`${path}/files`)).map((name) => [name, name]);
    const commandFile = files.find(([name]) => probe.command?.includes(name)) ?? files[0];
    const first = bundle.file || commandFile?.[0];
    const onchange = ({ target }) => open(target.value).catch(showError);
    const commit =
      bundle.git?.commit &&
      bundle.git.commit.slice(0, 12) + (bundle.git.dirty ? ", with uncommitted changes" : "");
    fill(
      container,
      factList([
        script
          ? [script.command ? "command" : "arguments", (script.command ?? script.args).join(" ")]
          : ["factory", bundle.file && factory],
        ["commit", commit],
        ["files", files.length],
      ]),
      h(
        "div",
        { class: "toolbar" },
        h("select", { "aria-label": "File", onchange }, options(files, first)),
        h("a", { class: "button", href: `/api/v1${path}`, download: "code.zip" }, "Download all"),
      ),
      text,
    );
    if (first) await open(first);
  } catch (error) {
    showError(error);
  }
}
