// The report's controls: a tab for each group of cases, and one view that all of a case's pictures share.

const CROP_SIDE = 384, GAP = 6, CAPTION = 30;  // of a saved row of crops, in pixels

const tabs = [...document.querySelectorAll("nav button")];
const cases = [...document.querySelectorAll("section")];

function showGroup(group) {
  for (const tab of tabs) tab.setAttribute("aria-pressed", tab.dataset.group === group);
  for (const section of cases) section.hidden = !section.dataset.groups.split(" ").includes(group);
}

function saveCrops(figures, view, fileName) {
  const images = figures.map(figure => figure.querySelector("img"));
  const [width, height] = [images[0].naturalWidth, images[0].naturalHeight].map(side => Math.round(side / view.zoom));
  const enlarge = Math.max(1, Math.floor(CROP_SIDE / Math.max(width, height)));
  const canvas = document.createElement("canvas"), step = enlarge * width + GAP;
  [canvas.width, canvas.height] = [images.length * step - GAP, enlarge * height + CAPTION];
  const pen = canvas.getContext("2d");
  pen.fillStyle = "white";
  pen.fillRect(0, 0, canvas.width, canvas.height);
  Object.assign(pen, { imageSmoothingEnabled: false, fillStyle: "black", font: "18px sans-serif", textAlign: "center" });
  images.forEach((image, index) => {
    const [left, top] = [view.left * image.naturalWidth, view.top * image.naturalHeight].map(Math.round);
    pen.drawImage(image, left, top, width, height, index * step, 0, enlarge * width, enlarge * height);
    pen.fillText(figures[index].dataset.caption, (index + 0.5) * step, canvas.height - 8, step - GAP);
  });
  Object.assign(document.createElement("a"), { href: canvas.toDataURL(), download: fileName }).click();
}

function control(section) {
  const { width, height, focus } = JSON.parse(section.dataset.view);
  const figures = [...section.querySelectorAll("figure")], slider = section.querySelector("input");
  const view = { zoom: 1, left: 0, top: 0 };  // the corner is a share of the picture's sides

  function look(x, y, zoom = view.zoom) {  // at the centre (x, y), in shares too
    const corner = centre => Math.max(0, Math.min(1 - 1 / zoom, centre - 0.5 / zoom));
    Object.assign(view, { zoom, left: corner(x), top: corner(y) });
    for (const [key, value] of Object.entries(view)) section.style.setProperty("--" + key, value);
    section.classList.toggle("zoomed", zoom > 1);
    slider.value = Math.log2(zoom);
    const [left, top] = [view.left * width, view.top * height].map(Math.round);
    const region = [left, top, ...[width, height].map(side => Math.floor(side / zoom))];
    section.querySelector("code").textContent = `--crop ${section.dataset.name}:${region}`;
  }
  const centre = () => [view.left + 0.5 / view.zoom, view.top + 0.5 / view.zoom];

  const whole = (figures.find(figure => figure.dataset.caption === "Truth") ?? figures[0]).cloneNode(true);
  whole.className = "whole";
  whole.querySelector("figcaption").textContent = "Whole picture";
  figures[0].before(whole);

  for (const figure of [whole, ...figures]) {
    const frame = figure.querySelector(".view");
    let last;
    frame.onpointerdown = frame.onpointermove = event => {
      const box = frame.getBoundingClientRect();
      const [x, y] = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
      if (event.buttons && figure === whole) {
        look(x, y);
      } else if (event.buttons && last && event.type === "pointermove") {
        look(centre()[0] - (x - last.x) / view.zoom, centre()[1] - (y - last.y) / view.zoom);
      }
      last = { x, y };
    };
    frame.onpointerleave = () => last = undefined;
  }
  slider.oninput = () => look(...centre(), 2 ** slider.value);
  section.querySelector("button").onclick = () => saveCrops(figures, view, section.dataset.name + ".png");

  const [x, y, w, h] = focus ?? [0, 0, width, height];
  look((x + w / 2) / width, (y + h / 2) / height, Math.min(width / w, height / h));
}

cases.forEach(control);
for (const tab of tabs) tab.onclick = () => showGroup(tab.dataset.group);
for (const link of document.querySelectorAll("td a")) {
  link.onclick = () => showGroup(document.querySelector(link.hash).dataset.groups.split(" ")[0]);
}
if (tabs.length) {
  document.querySelector("nav").hidden = false;
  showGroup(tabs[0].dataset.group);
}
