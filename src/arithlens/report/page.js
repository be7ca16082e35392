// A table or figure that is wider than the screen says so, since phones hide scroll bars.
const frames = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const frame = target.closest(".frame");
    frame.classList.toggle("scrolls", frame.scrollWidth > frame.clientWidth + 1);
  }
});
for (const frame of document.querySelectorAll(".frame")) {
  frames.observe(frame);
  frames.observe(frame.firstElementChild);
}
