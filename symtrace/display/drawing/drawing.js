// Zooms and pans a drawing, and opens its folded boxes in place. One set of listeners serves all views.
(() => {
  for (const tools of document.querySelectorAll(".symtrace .st-tools")) tools.hidden = false;
  if (document.symtraceDraws) return;
  document.symtraceDraws = true;

  const listen = (type, selector, act) =>
    document.addEventListener(type, (event) => {
      const target = event.target.closest?.(`.symtrace ${selector}`);
      if (target) act(target, event);
    }, { capture: true, passive: false });
  const shown = (drawing) => drawing.querySelector(".st-current") ?? drawing.querySelector(".st-whole");

  // The point under the pointer, or else the middle, stays where it is. A factor of 0 fits the drawing to its pane.
  function zoom(canvas, factor, pointer) {
    const svg = canvas.querySelector("svg");
    const pane = canvas.getBoundingClientRect();
    const before = svg.getBoundingClientRect();
    const x = pointer?.clientX ?? pane.left + pane.width / 2;
    const y = pointer?.clientY ?? pane.top + pane.height / 2;
    const width = Math.min(Math.max(before.width * factor, 120), 3 * svg.viewBox.baseVal.width);
    svg.style.width = factor ? `${width}px` : "";
    canvas.classList.toggle("st-zoomed", factor !== 0);
    const after = svg.getBoundingClientRect();
    const scale = after.width / before.width;
    canvas.scrollBy(after.left + (x - before.left) * scale - x, after.top + (y - before.top) * scale - y);
  }

  // `trail` has the boxes that were opened on the way to the figure that is shown.
  function follow(drawing, trail) {
    drawing.trail = trail;
    const number = trail.at(-1)?.dataset.opens;
    for (const figure of drawing.querySelectorAll(".st-function")) {
      figure.open = figure.classList.toggle("st-current", figure.dataset.figure === number);
    }
    drawing.querySelector("[data-back]").hidden = !drawing.classList.toggle("st-opened", trail.length > 0);
  }

  function open(box) {
    const drawing = box.closest(".st-drawing");
    follow(drawing, [...(drawing.trail ?? []), box]);
    drawing.querySelector("[data-back]").focus({ preventScroll: true });
    drawing.querySelector(".st-tools").scrollIntoView({ block: "nearest" });
  }

  let dragged = 0;
  listen("click", "[data-opens]", (box) => dragged < 5 && open(box));
  listen("keydown", "[data-opens]", (box, event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    event.stopPropagation();
    open(box);
  });
  listen("click", "[data-back]", (button) => {
    const drawing = button.closest(".st-drawing");
    const box = drawing.trail.at(-1);
    follow(drawing, drawing.trail.slice(0, -1));
    box.focus({ preventScroll: true });
  });
  listen("click", "[data-zoom]", (button) => {
    const canvas = shown(button.closest(".st-drawing")).querySelector(".st-canvas");
    if (canvas) zoom(canvas, +button.dataset.zoom);
  });
  listen("wheel", ".st-canvas", (canvas, event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(canvas, Math.exp(-event.deltaY / 300), event);
  });
  listen("pointerdown", ".st-canvas", () => (dragged = 0));
  listen("pointermove", ".st-canvas.st-zoomed", (canvas, event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
    canvas.scrollBy(-event.movementX, -event.movementY);
  });
})();
