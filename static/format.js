// What the other scripts share: sizes, colours, and elements whose text stays text.
"use strict";
document.documentElement.classList.add("scripted");

function formatSize(count) {
  if (count === null || count === undefined) return "–";
  const sign = count < 0 ? "−" : "";
  let value = Math.abs(count);
  if (value < 1024) return `${sign}${value} B`;
  for (const unit of ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]) {
    value /= 1024;
    if (value < 1023.5 || unit === "EiB") return `${sign}${value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0)} ${unit}`;
  }
}

const formatNumber = (count) => count.toLocaleString("en-US");

// Plotly reads a few HTML tags in its labels.
const plotlyText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The red, green and blue of a tone or of a CSS variable, in the present theme.
function colorOf(name) {
  const probe = element("i", { className: `tone-${name}`, hidden: true });
  probe.style.color = `var(${name.startsWith("--") ? name : "--tone"})`;
  document.body.append(probe);
  const channels = getComputedStyle(probe).color.match(/[\d.]+/g).slice(0, 3).map(Number);
  probe.remove();
  return channels;
}

const mixColors = (from, to, share) => from.map((channel, index) => Math.round(channel + (to[index] - channel) * share));
const cssColor = (channels) => `rgb(${channels.join(",")})`;

// Draws now, and again when the theme changes.
function drawInTheme(draw) {
  document.addEventListener("themechange", draw);
  return draw();
}

// Waits until the folded part that holds an element is opened, so that closed processes cost nothing.
function whenShown(target, action) {
  const folded = target.closest("details:not([open])");
  if (folded) folded.addEventListener("toggle", () => whenShown(target, action), { once: true });
  else action();
}
