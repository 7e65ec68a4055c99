// A button is added by the script, so that a page without scripts has none that does nothing.
for (const block of document.querySelectorAll(".command")) {
  const button = Object.assign(document.createElement("button"), { type: "button", className: "copy", textContent: "Copy" });
  button.setAttribute("aria-live", "polite");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(block.textContent);
      button.textContent = "Copied";
    } catch {
      // Browsers allow the clipboard only on secure pages.
      getSelection().selectAllChildren(block);
      button.textContent = "Selected";
    }
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  block.before(button);
}
