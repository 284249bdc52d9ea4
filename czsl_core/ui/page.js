// What a reload keeps, and the pair grid's pointer. views.js has the requests.
window.czsl = Object.assign(window.czsl ?? {}, {
  // A browser may deny storage to a page that is embedded in another.
  remember(name, value) {
    try { sessionStorage.setItem(`czsl-${name}`, value); } catch { /* The page then starts afresh. */ }
  },

  recall(name) {
    try { return sessionStorage.getItem(`czsl-${name}`); } catch { return null; }
  },
});

// It is read now, because Gradio selects the first tab as it draws the page.
czsl.tabBeforeReload = czsl.recall("tab");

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
