// Lets any module ask for the page to be drawn again, without knowing the page.

let draw = () => {};
let isScheduled = false;

export function onRedraw(drawPage) {
  draw = drawPage;
}

export function redraw() {
  if (isScheduled) return;
  isScheduled = true;
  queueMicrotask(() => {
    isScheduled = false;
    draw();
  });
}
