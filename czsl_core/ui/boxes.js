// Marking a box on the photo, and choosing a found one. A box is the JSON of state/marks.py's Mark.
window.czsl = Object.assign(window.czsl ?? {}, (() => {
  const LEAST_DRAG = 8; // Pixels, each way. Anything less is a click.
  let announce, drag;

  const find = (selector) => document.querySelector(`#photo-panel ${selector}`);
  const labels = () => [...document.querySelectorAll("#things button")];
  const isPhoto = (element) => element.matches?.("#photo img");
  const within = (value, least, most) => Math.max(least, Math.min(most, value));

  // Where the picture's pixels are, since the image is fitted inside its element.
  function pictureRect() {
    const image = find("#photo img");
    if (!image?.naturalWidth) return new DOMRect();
    const { x, y, width, height } = image.getBoundingClientRect();
    const scale = Math.min(width / image.naturalWidth, height / image.naturalHeight);
    const [across, down] = [image.naturalWidth * scale, image.naturalHeight * scale];
    return new DOMRect(x + (width - across) / 2, y + (height - down) / 2, across, down);
  }

  function layOut() {
    const stage = find("#stage"), origin = stage.getBoundingClientRect(), picture = pictureRect();
    const place = { x: picture.x - origin.x, y: picture.y - origin.y, width: picture.width, height: picture.height };
    for (const [name, pixels] of Object.entries(place)) stage.style.setProperty(`--${name}`, `${pixels}px`);
    placeLabels(picture);
    show(czsl.box);
  }

  // Each label sits on its box's top edge, or as little lower as keeps it clear of the others.
  function placeLabels(picture) {
    const placed = [];
    for (const label of labels().reverse()) {
      const corner = label.parentElement.getBoundingClientRect(), { width, height } = label.getBoundingClientRect();
      const x = within(corner.x, picture.x, picture.right - width);
      const hit = (y) => placed.find((other) => x < other.right && other.x < x + width && y < other.bottom && other.y < y + height);
      let y = Math.max(corner.y - height, picture.y);
      while (hit(y)) y = hit(y).bottom + 1;
      placed.push(new DOMRect(x, y, width, height));
      label.style.translate = `${x - corner.x}px ${y - corner.y}px`;
    }
  }

  function show(box) {
    find("#stage").parentElement.classList.toggle("has-box", Boolean(box));
    for (const label of labels()) label.setAttribute("aria-pressed", label.value === box);
    if (!box) return;
    const { left, top, right, bottom } = JSON.parse(box);
    find(".marked").style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
  }

  // A finger scrolls the page, unless "Draw a box" has just been pressed.
  const isDrawing = () => find("#stage").parentElement.classList.contains("is-drawing");

  function choose(box) {
    find("#stage").parentElement.classList.remove("is-drawing");
    show((czsl.box = box));
    announce();
  }

  function pointAt({ clientX, clientY }) {
    const { x, y, width, height } = pictureRect();
    return { x: within((clientX - x) / width, 0, 1), y: within((clientY - y) / height, 0, 1) };
  }

  function draggedBox(event) {
    if (event.pointerType === "touch" && !isDrawing()) return "";
    const from = drag.from, to = pointAt(event), { width, height } = pictureRect();
    const [left, right] = [Math.min(from.x, to.x), Math.max(from.x, to.x)];
    const [top, bottom] = [Math.min(from.y, to.y), Math.max(from.y, to.y)];
    const isBox = (right - left) * width >= LEAST_DRAG && (bottom - top) * height >= LEAST_DRAG;
    return isBox ? JSON.stringify({ left, top, right, bottom }) : "";
  }

  // The smallest found box there, or else the whole photo.
  function boxAt({ x, y }) {
    const area = ({ left, top, right, bottom }) => (right - left) * (bottom - top);
    const holds = ({ left, top, right, bottom }) => left <= x && x <= right && top <= y && y <= bottom;
    const shown = labels().filter((label) => getComputedStyle(label).visibility === "visible");
    const boxes = shown.map((label) => label.value).filter((box) => holds(JSON.parse(box)));
    return boxes.sort((a, b) => area(JSON.parse(a)) - area(JSON.parse(b)))[0] ?? "";
  }

  document.addEventListener("dragstart", (event) => isPhoto(event.target) && event.preventDefault());
  document.addEventListener("pointerdown", (event) => {
    if (!announce || !isPhoto(event.target) || event.button || !event.isPrimary) return;
    drag = { from: pointAt(event), pointer: event.pointerId };
    event.target.setPointerCapture(event.pointerId);
  });
  document.addEventListener("pointermove", (event) => {
    if (drag?.pointer === event.pointerId) show(draggedBox(event) || czsl.box);
  });
  document.addEventListener("pointerup", (event) => {
    if (drag?.pointer !== event.pointerId) return;
    choose(draggedBox(event) || boxAt(drag.from));
    drag = null;
  });
  document.addEventListener("pointercancel", () => {
    if (drag) show(czsl.box);
    drag = null;
  });

  return {
    box: "",

    // `chosen` tells Gradio to read `czsl.box`.
    offerBoxes(chosen) {
      announce = chosen;
      const stage = find("#stage");
      stage.parentElement.addEventListener("click", ({ target }) => {
        if (target.closest("#box-hint .draw")) stage.parentElement.classList.toggle("is-drawing");
        const button = target.closest("#things button, #box-hint .whole");
        if (button) choose(button.value === czsl.box ? "" : button.value);
      });
      stage.addEventListener("load", layOut, { capture: true });
      new ResizeObserver(layOut).observe(stage);
      // With as many objects as before, Gradio keeps the labels and changes their text and values.
      const changes = { childList: true, characterData: true, attributeFilter: ["value", "aria-busy"] };
      new MutationObserver(layOut).observe(stage, { ...changes, subtree: true });
    },

    forgetBox() {
      show((czsl.box = ""));
      return "";
    },
  };
})());
