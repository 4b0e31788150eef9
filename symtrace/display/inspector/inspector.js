// Pointing at a guard, or focusing it, lights its line and its nodes. One set of listeners serves all views.
(() => {
  if (document.symtraceListens) return;
  document.symtraceListens = true;

  const LINKED = "[data-guards], [data-lines]";
  const words = (element, name) => (element.getAttribute(name) || "").split(" ").filter(Boolean);
  const linked = (element) => element?.closest?.(`.symtrace :is(${LINKED})`) ?? null;
  let current = null;

  // Scrolls only the view's own panes, never the page.
  function reveal(element, pane) {
    const inner = element.getBoundingClientRect();
    const outer = pane.getBoundingClientRect();
    const away = (start, end) =>
      inner[start] < outer[start] || inner[end] > outer[end]
        ? (inner[start] + inner[end] - outer[start] - outer[end]) / 2
        : 0;
    pane.scrollBy(away("left", "right"), away("top", "bottom"));
  }

  function light(subject) {
    if (subject === current) return;
    for (const element of current?.closest(".symtrace")?.querySelectorAll(".st-lit") ?? []) {
      element.classList.remove("st-lit");
    }
    current = subject;
    if (!subject) return;
    const view = subject.closest(".symtrace");
    const guards = new Set(words(subject, "data-guards"));
    const lines = new Set(words(subject, "data-lines"));
    const sharesGuard = (element) => words(element, "data-guards").some((index) => guards.has(index));
    const sharesLine = (element) => words(element, "data-lines").some((key) => lines.has(key));
    const isCalled = (element) => subject.matches(".st-line") && words(element, "data-callers").some((key) => lines.has(key));
    // A guard lights the nodes that made it, or else those of its line.
    const exact = subject.matches(".st-guard, .st-input") && [...view.querySelectorAll(".st-node")].some(sharesGuard);
    const followsLine = exact || subject.matches(".st-node") ? ".st-line" : ".st-line, .st-node";
    for (const element of view.querySelectorAll(LINKED)) {
      if (element === subject || sharesGuard(element) || isCalled(element) || (element.matches(followsLine) && sharesLine(element))) {
        element.classList.add("st-lit");
      }
    }
    for (const pane of view.querySelectorAll(".st-source, .st-canvas")) {
      const first = pane.querySelector(".st-lit");
      if (first && !pane.contains(subject)) reveal(first, pane);
    }
  }

  const listen = (type, choose) => document.addEventListener(type, (event) => light(choose(event)), true);
  listen("pointerover", (event) => linked(event.target) ?? linked(document.activeElement));
  listen("pointerout", (event) => linked(event.relatedTarget) ?? linked(document.activeElement));
  listen("focusin", (event) => linked(event.target));
  listen("focusout", (event) => linked(event.relatedTarget));
})();
