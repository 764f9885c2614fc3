"use strict";

const SIDE = 640, VEIL = 0.75, LIT = "#ffd23f", INK = "#1b1f27";
const main = document.querySelector("main");
const cards = [...main.children];
const canvas = document.createElement("canvas"); // one for the page, moved to the lit word's photo
const pen = canvas.getContext("2d");
let lit = null;

function drawGrid([rows, columns], regions) {
  const cells = new ImageData(columns, rows);
  regions.forEach((share, i) => (cells.data[4 * i + 3] = 255 * VEIL * (1 - share / 100)));
  const small = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  small.getContext("2d").putImageData(cells, 0, 0);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(small, 0, 0, canvas.width, canvas.height);
}

// Each point is as light as the strongest box that covers it.
function drawBoxes(boxes, regions, marked) {
  const rectangles = boxes.map(([left, top, right, bottom]) => [
    left * canvas.width, top * canvas.height,
    (right - left) * canvas.width, (bottom - top) * canvas.height,
  ].map(Math.round));
  const veil = (rectangle, share) => {
    pen.clearRect(...rectangle);
    pen.fillStyle = `rgba(0, 0, 0, ${VEIL * (1 - share / 100)})`;
    pen.fillRect(...rectangle);
  };
  veil([0, 0, canvas.width, canvas.height], 0);
  for (const i of [...regions.keys()].sort((a, b) => regions[a] - regions[b])) {
    veil(rectangles[i], regions[i]);
  }
  pen.strokeStyle = LIT;
  for (const i of marked) {
    pen.lineWidth = 1 + regions[i] / 20;
    pen.strokeRect(...rectangles[i]);
  }
}

// Regions with no place on the photo are bars along its foot, in their order.
function drawBars(regions) {
  const width = canvas.width / regions.length, height = canvas.height / 4;
  pen.fillStyle = `rgba(0, 0, 0, ${VEIL})`;
  pen.fillRect(0, canvas.height - height, canvas.width, height);
  pen.fillStyle = LIT;
  regions.forEach((share, i) => {
    pen.fillRect((i + 0.1) * width, canvas.height, 0.8 * width, (-0.9 * height * share) / 100);
  });
}

function centre({ grid, boxes }, i) {
  const [x, y] = grid
    ? [((i % grid[1]) + 0.5) / grid[1], (Math.floor(i / grid[1]) + 0.5) / grid[0]]
    : [(boxes[i][0] + boxes[i][2]) / 2, (boxes[i][1] + boxes[i][3]) / 2];
  return [x * canvas.width, y * canvas.height];
}

// Curved, so that a pair and its reverse don't overlap.
function drawLink([x0, y0], [x1, y1], share) {
  const bend = [(x0 + x1) / 2 - (y1 - y0) / 4, (y0 + y1) / 2 + (x1 - x0) / 4];
  const angle = Math.atan2(y1 - bend[1], x1 - bend[0]);
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.quadraticCurveTo(...bend, x1, y1);
  for (const turn of [-0.45, 0.45]) {
    pen.moveTo(x1, y1);
    pen.lineTo(x1 - 22 * Math.cos(angle + turn), y1 - 22 * Math.sin(angle + turn));
  }
  pen.lineCap = "round";
  for (const [colour, rim] of [[INK, 4], ["#fff", 0]]) {
    pen.strokeStyle = colour;
    pen.lineWidth = 1.5 + share / 25 + rim;
    pen.stroke();
  }
}

function draw(card, { regions, marked, links = [] }) {
  const photo = card.querySelector("img"), layout = JSON.parse(card.dataset.layout);
  const scale = SIDE / Math.max(photo.naturalWidth, photo.naturalHeight);
  canvas.width = Math.ceil(photo.naturalWidth * scale);
  canvas.height = Math.ceil(photo.naturalHeight * scale);
  if (regions && layout.grid) drawGrid(layout.grid, regions);
  else if (regions && layout.boxes) drawBoxes(layout.boxes, regions, marked);
  else if (regions) drawBars(regions);
  if (layout.grid || layout.boxes) {
    for (const [i, j, share] of [...links].reverse()) {
      drawLink(centre(layout, i), centre(layout, j), share);
    }
  }
  photo.after(canvas);
}

function describe(card, { note = "", balance, triplets = [] }) {
  const line = card.querySelector(".note");
  line.textContent = note;
  line.classList.toggle("balanced", balance !== undefined);
  line.style.setProperty("--weight", `${balance ?? 0}%`);
  card.querySelectorAll(".triplets li").forEach((row, i) => {
    row.style.setProperty("--weight", `${triplets[i] ?? 0}%`);
  });
}

function light(word) {
  if (lit) {
    lit.classList.remove("lit");
    describe(lit.closest("article"), {});
    canvas.remove();
  }
  lit = word;
  if (!word) return;
  const card = word.closest("article"), drawn = JSON.parse(word.dataset.drawn);
  const photo = card.querySelector("img");
  word.classList.add("lit");
  describe(card, drawn);
  // Tabbing may reach a word before its photo has loaded.
  if (photo.naturalWidth) draw(card, drawn);
  else photo.onload = () => lit === word && draw(card, drawn);
}

const wordAt = (element) => element?.closest("[data-drawn]") ?? null;
// Only a pointer that moves counts: tabbing scrolls other words under a resting one.
main.addEventListener("pointermove", (event) => {
  const word = wordAt(event.target) ?? wordAt(document.activeElement);
  if (word !== lit) light(word);
});
main.addEventListener("pointerleave", () => light(wordAt(document.activeElement)));
main.addEventListener("click", (event) => wordAt(event.target)?.focus()); // Safari doesn't
main.addEventListener("focusin", (event) => light(wordAt(event.target)));
main.addEventListener("focusout", () => light(null));

document.querySelector("input").addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const card of cards) {
    const texts = [...card.querySelectorAll(".caption, h2")].map((part) => part.textContent);
    card.hidden = !texts.some((text) => text.toLowerCase().includes(wanted));
  }
  const shown = cards.filter((card) => !card.hidden).length;
  document.querySelector("output").textContent = wanted && `${shown} of ${cards.length}`;
});

document.querySelector("select")?.addEventListener("change", (event) => {
  const sign = Number(event.target.value);
  // Cards without a score go last, either way.
  const rank = (card) => sign && ("score" in card.dataset ? sign * card.dataset.score : 1e9);
  for (const card of [...cards].sort((a, b) => rank(a) - rank(b))) main.append(card);
});
