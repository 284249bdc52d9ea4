// What the photo panel and the pair grid do in the browser. views.js has the requests.
window.czsl = Object.assign(window.czsl ?? {}, {
  offerExamples(element, chosen) {
    element.addEventListener("click", (event) => {
      const example = event.target.closest("button");
      if (!example) return;
      czsl.example = example.value;
      chosen();
    });
  },

  // What a reload keeps. A browser may deny storage to a page that is embedded in another.
  remember(name, value) {
    try { sessionStorage.setItem(`czsl-${name}`, value); } catch { /* The page then starts afresh. */ }
  },

  recall(name) {
    try { return sessionStorage.getItem(`czsl-${name}`); } catch { return null; }
  },
});

// It is read now, because Gradio selects the first tab as it draws the page.
czsl.tabBeforeReload = czsl.recall("tab");

// Gradio's upload icon only clears the photo. People expect it to open the file chooser.
document.addEventListener("click", (event) => {
  if (!event.target.closest?.('#photo .source-selection > button:first-child')) return;
  const choose = () => document.querySelector("#photo input[type=file]")?.click();
  if (document.querySelector("#photo video")) return setTimeout(choose, 100); // Leave the camera first.
  event.stopPropagation();
  choose();
}, { capture: true });

// Ctrl+V gives a copied picture to the photo's file input. In a text box, copied text comes first.
document.addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  const photo = [...files].find((file) => file.type.startsWith("image/"));
  const isTyping = event.target.matches?.("input[type=text], textarea") && types.includes("text/plain");
  if (!photo || isTyping || !document.getElementById("photo")?.offsetParent) return;
  event.preventDefault();
  const [input, given] = [document.querySelector("#photo input[type=file]"), new DataTransfer()];
  given.items.add(photo);
  input.files = given.files;
  input.dispatchEvent(new Event("change", { bubbles: true }));
});

// Name the pair under the pointer. Its pixel's colour says whether it is kept.
for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, ({ target: grid, offsetX, offsetY }) => {
    if (!grid.dataset?.pairs) return;
    const { attributes, objects, byRed } = JSON.parse(grid.dataset.pairs);
    const [across, down] = [offsetX / grid.clientWidth, offsetY / grid.clientHeight];
    const cell = (share, words) => Math.max(0, Math.min(words.length - 1, Math.floor(share * words.length)));
    const [column, row] = [cell(across, objects), cell(down, attributes)];
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(grid, -column, -row);
    const [red] = canvas.getImageData(0, 0, 1, 1).data;
    const [, state] = byRed.reduce((a, b) => (Math.abs(a[0] - red) < Math.abs(b[0] - red) ? a : b));
    const label = grid.parentElement.querySelector("output");
    label.textContent = `${attributes[row]} ${objects[column]}: ${state}`;
    label.style = `left: ${100 * across}%; top: ${100 * down}%; translate: ${-100 * across}% -140%`;
  });
}
