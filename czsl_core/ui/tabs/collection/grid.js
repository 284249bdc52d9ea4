// The thumbnails' controls. Selecting is done here, and every other button goes to commands.py.
window.czslGrid = (element, trigger) => {
  const ROLES = ["attribute", "object"];
  const all = (selector, inside = element) => [...inside.querySelectorAll(selector)];
  const field = (name) => element.querySelector(`.selection [name="${name}"]`);
  const pairOf = (tile) => JSON.parse(tile.dataset.pair ?? "null");
  // A proposal may change under a selected photo. A photo with two labels has a tile for each.
  const keyOf = (tile) => tile.dataset.photo + (tile.matches(".confirmed") ? tile.dataset.pair : "");
  const selected = () => all(".tile").filter((tile) => chosen.has(keyOf(tile)));

  // These are kept here because a late reply may redraw the page while someone selects or types.
  let chosen = new Set();
  let typed = { attribute: "", object: "" };
  let typingIn = null;
  let lastClicked = null;
  let usesMouse = false;

  function show() {
    if (!field("attribute")) return;
    const tiles = selected();
    chosen = new Set(tiles.map(keyOf));
    if (!tiles.length) typed = { attribute: "", object: "" };
    for (const tile of all(".tile")) tile.querySelector("input").checked = chosen.has(keyOf(tile));
    element.querySelector(".selection output").value = tiles.length;
    ROLES.forEach((role, at) => {
      // An empty box keeps each photo's own word, and says which.
      const box = field(role), words = new Set(tiles.map((tile) => pairOf(tile)?.[at] ?? ""));
      const kept = words.size === 1 ? [...words][0] : `keep each ${role}`;
      box.required = words.has("");
      box.placeholder = box.required ? role : kept;
      if (box.value !== typed[role]) box.value = typed[role];
    });
  }

  function select(tiles, checked) {
    for (const tile of tiles) {
      if (checked) chosen.add(keyOf(tile));
      else chosen.delete(keyOf(tile));
    }
    show();
    // On a touch screen the keyboard would cover the photos that are still to be chosen.
    if (usesMouse && chosen.size) startTyping();
  }

  function startTyping() {
    const boxes = ROLES.map(field);
    (boxes.find((box) => box.required && !box.value) ?? boxes[0]).focus({ preventScroll: true });
  }

  function tilesWith(button) {
    if (button.name === "fix") return [button.closest(".tile")];
    if (button.name === "accept" || button.name === "skip") {
      return all(".tile.proposed", button.closest(".group") ?? element);
    }
    return [];
  }

  function send(button) {
    const hasTyped = ROLES.some((role) => typed[role].trim());
    const setsWords = button.name === "set" || (button.name === "accept" && hasTyped);
    if (setsWords && !ROLES.every((role) => field(role).reportValidity())) return;
    const usesSelection = setsWords || button.name === "remove";
    // A ticked photo is one that was found wrong, so it is not accepted with the others.
    const waits = (tile) => button.name === "accept" && chosen.has(keyOf(tile));
    const tiles = tilesWith(button).filter((tile) => !waits(tile));
    const shown = (tiles) => tiles.map((tile) => [tile.dataset.photo, pairOf(tile)]);
    trigger("click", {
      name: button.name,
      value: button.value,
      collection: button.closest("[data-collection]").dataset.collection,
      field: button.closest("[data-collection]").dataset.field ?? "",
      photos: shown(tiles),
      selected: shown(usesSelection ? selected() : []),
      ...typed,
    });
    select(usesSelection ? selected() : tiles, false);
    const turnsPage = button.closest(".pager, .actions") || button.name === "like";
    if (turnsPage && element.getBoundingClientRect().top < 0) element.scrollIntoView();
  }

  element.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (event.target.matches(".tile input")) {
      const tiles = all(".tile"), tile = event.target.closest(".tile");
      const [from, to] = [tiles.indexOf(lastClicked), tiles.indexOf(tile)].sort((a, b) => a - b);
      select(event.shiftKey && from >= 0 ? tiles.slice(from, to + 1) : [tile], event.target.checked);
      lastClicked = tile;
    } else if (button?.name === "select") select(all(".tile", button.closest(".group")), true);
    else if (button?.name === "deselect") select(selected(), false);
    // The second half of a double click could land on photos that no one has looked at yet.
    else if (button && (event.detail < 2 || button.name === "go")) send(button);
  });
  element.addEventListener("pointerdown", (event) => { usesMouse = event.pointerType === "mouse"; });
  element.addEventListener("input", ({ target }) => {
    if (target.matches(".selection input")) typed[target.name] = target.value;
  });
  element.addEventListener("focusin", ({ target }) => {
    typingIn = target.matches(".selection input") ? target.name : null;
  });
  element.addEventListener("keydown", (event) => {
    usesMouse = false;
    if (!chosen.size || event.isComposing) return;
    const isLetter = /^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey;
    if (event.key === "Escape") select(selected(), false);
    else if (!event.target.matches(".selection input") && isLetter) startTyping();
    else if (event.target.matches(".selection input") && event.key === "Enter") send(field("set"));
  });
  // Gradio redraws by patching the old elements, whose ticks would then stand on other photos.
  new MutationObserver(() => {
    show();
    if (chosen.size && typingIn && document.activeElement === document.body) {
      field(typingIn).focus({ preventScroll: true });
    }
  }).observe(element, { subtree: true, attributeFilter: ["data-drawn"] });
};

// An error stands above the photos, so as not to cover them, and the page may be scrolled past it.
window.czslReveal = (element) => {
  const reveal = () => element.querySelector(".error")?.scrollIntoView({ block: "nearest" });
  new MutationObserver(reveal).observe(element, { subtree: true, childList: true });
};
