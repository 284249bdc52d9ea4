// The thumbnails' controls. Selecting is done here, and every other button goes to commands.py.
window.czslGrid = (element, trigger) => {
  const all = (selector, inside = element) => [...inside.querySelectorAll(selector)];
  const selected = () => all(".tile:has(input:checked)");
  const field = (name) => element.querySelector(`.selection [name="${name}"]`);
  let lastClicked = null;

  function select(tiles, checked) {
    for (const tile of tiles) tile.querySelector("input").checked = checked;
    const chosen = selected(), pairs = chosen.map((tile) => JSON.parse(tile.dataset.pair ?? "null"));
    element.querySelector(".selection output").value = chosen.length;
    // An empty box keeps each photo's own word, and says which.
    ["attribute", "object"].forEach((role, at) => {
      const words = new Set(pairs.map((pair) => pair?.[at]));
      const kept = words.size === 1 ? [...words][0] : `keep each ${role}`;
      field(role).placeholder = words.has(undefined) ? role : kept;
    });
  }

  function tilesFor(button) {
    if (button.closest(".selection")) return selected();
    if (button.name === "accept") return all(".tile.proposed", button.closest(".group") ?? element);
    return button.name === "fix" ? [button.closest(".tile")] : [];
  }

  function send(button) {
    const typed = (role) => (button.name === "set" ? field(role).value : "");
    trigger("click", {
      name: button.name,
      value: button.value,
      collection: button.closest("[data-collection]").dataset.collection,
      photos: tilesFor(button).map(({ dataset }) => [+dataset.photo, JSON.parse(dataset.pair ?? "null")]),
      attribute: typed("attribute"),
      object: typed("object"),
    });
    const turnsPage = button.closest(".pager, .actions") || button.name === "like";
    if (turnsPage && element.getBoundingClientRect().top < 0) element.scrollIntoView();
  }

  element.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (event.target.matches(".tile input")) {
      const tiles = all(".tile"), tile = event.target.closest(".tile");
      const [from, to] = [tiles.indexOf(lastClicked), tiles.indexOf(tile)].sort((a, b) => a - b);
      select(event.shiftKey && from >= 0 ? tiles.slice(from, to + 1) : [], event.target.checked);
      lastClicked = tile;
    } else if (button?.name === "select") select(all(".tile", button.closest(".group")), true);
    else if (button?.name === "deselect") select(selected(), false);
    else if (button) send(button);
  });
  // Gradio redraws by patching the old elements, whose ticks would then stand on other photos.
  new MutationObserver(() => {
    for (const input of all(".tile input")) input.checked = false;
    for (const input of all(".selection input")) input.value = "";
  }).observe(element, { subtree: true, attributeFilter: ["data-drawn"] });
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches(".selection input")) send(field("set"));
  });
};
