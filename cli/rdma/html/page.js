// The page is whole without this. It adds sorting, filtering, and readings of the drawings.
// The report's text only ever goes through textContent, so none of it can become markup.
"use strict";

const IPV4 = /^\d+(\.\d+){3}$/;
const all = (selector, parent = document) => [...parent.querySelectorAll(selector)];
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const count = number => number.toLocaleString("en");

// A table whose entries are each a <tbody>. A cell sorts by its data-key as text, or its data-value.
class Table {
	constructor(section) {
		this.section = section;
		this.table = section.querySelector("table");
		this.entries = [...this.table.tBodies].map(body => {
			const text = all(".name, .note", body).map(cell => cell.textContent)
				.join(" ").toLowerCase();

			return { body, text, words: new Set(text.split(/[\s,;]+/)) };
		});
		this.sorted = this.entries;
		this.addControls();
		all("thead th", section).forEach((heading, column) => {
			const onclick = () => this.sortBy(heading, column);

			heading.replaceChildren(make("button", { textContent: heading.textContent, onclick }));
		});
		this.show();
	}

	addControls() {
		const { hint, first } = this.section.dataset;
		const controls = make("div", { className: "controls" });
		const label = make("label");

		this.limit = Number(first);
		this.search = make("input", { type: "search", placeholder: hint, spellcheck: false });
		this.search.setAttribute("aria-label", `Filter the ${this.section.id}`);
		this.troubled = make("input", { type: "checkbox" });
		this.status = make("span", { className: "status" });
		this.status.setAttribute("role", "status");
		this.more = make("button", { className: "more" });
		this.more.onclick = () => {
			this.limit = Infinity;
			this.show();
		};
		controls.oninput = () => this.show();
		label.append(this.troubled, " Only those in trouble");
		controls.append(this.search, label, this.status);
		this.table.parentNode.before(controls);
		this.table.parentNode.after(this.more);
	}

	// Clicks give the likely order, then its reverse, then the report's own again.
	sortBy(heading, column) {
		const isName = heading.classList.contains("name");
		const orders = isName ? ["ascending", "descending"] : ["descending", "ascending"];
		const order = orders[orders.indexOf(heading.getAttribute("aria-sort")) + 1];
		const sign = order === "ascending" ? 1 : -1;
		const keyed = this.entries.map(entry => {
			const { dataset, textContent } = entry.body.rows[0].cells[column];

			return { entry, key: isName ? dataset.key ?? textContent : Number(dataset.value ?? NaN) };
		});

		all("thead th", this.section).forEach(other => other.removeAttribute("aria-sort"));
		if (order) {
			heading.setAttribute("aria-sort", order);
			// What was not measured comes last either way.
			keyed.sort((a, b) => Number.isNaN(a.key) - Number.isNaN(b.key) ||
				sign * ((a.key > b.key) - (a.key < b.key)));
		}
		this.sorted = keyed.map(({ entry }) => entry);
		this.table.append(...this.sorted.map(({ body }) => body));
		this.show();
	}

	// A whole address or QP matches only itself: 10.0.0.1 is not 10.0.0.12.
	testFor(term) {
		const isWhole = IPV4.test(term) || hosts.has(term) ||
			(/\d/.test(term) && this.entries.some(entry => entry.words.has(term)));

		return entry => isWhole ? entry.words.has(term) : entry.text.includes(term);
	}

	show() {
		const tests = this.search.value.toLowerCase().split(/[\s,]+/).filter(Boolean)
			.map(term => this.testFor(term));
		const total = count(this.entries.length);
		let matches = 0;

		if (this.troubled.checked)
			tests.push(entry => entry.body.classList.contains("trouble"));
		for (const entry of this.sorted)
			entry.body.hidden = !tests.every(test => test(entry)) || ++matches > this.limit;
		this.status.textContent = tests.length ? `${count(matches)} of ${total} match` : `${total} listed`;
		this.more.textContent = `Show all ${count(matches)}`;
		this.more.hidden = matches <= this.limit;
	}

	goTo(filter) {
		this.search.value = filter;
		this.troubled.checked = false;
		this.show();
		this.section.scrollIntoView();
		this.search.focus({ preventScroll: true });
	}
}

// The mark that an arrow key leads to: the nearest on that side, and by choice in line.
function markBeside(marks, from, [right, down]) {
	const place = mark => [mark.x.baseVal.value, mark.y.baseVal.value];
	const [x, y] = place(from);
	let best = from, least = Infinity;

	for (const mark of marks) {
		const [toX, toY] = place(mark);
		const along = (toX - x) * right + (toY - y) * down;
		const distance = along + 1000 * Math.abs((toX - x) * down + (toY - y) * right);

		if (along > 0 && distance < least)
			[best, least] = [mark, distance];
	}
	return best;
}

// Shows the figures of the mark under the pointer, or of the one that the arrow keys reach.
function addReadings(drawing) {
	const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
	const marks = all(".mark", drawing);
	const reading = make("div", { className: "reading", hidden: true });
	const texts = new Map();
	let chosen;

	function choose(mark) {
		chosen?.classList.remove("chosen");
		chosen = mark;
		reading.hidden = !mark;
		if (!mark)
			return;
		const box = mark.getBoundingClientRect();

		mark.classList.add("chosen");
		reading.textContent = texts.get(mark);
		const room = document.documentElement.clientWidth - reading.offsetWidth - 8;

		reading.style.left = `${scrollX + Math.max(0, Math.min(box.left, room))}px`;
		reading.style.top = `${scrollY + box.bottom + 6}px`;
	}

	// The browser would show a <title> too, later and on top.
	for (const mark of marks) {
		texts.set(mark, mark.textContent);
		mark.replaceChildren();
	}
	reading.setAttribute("role", "status");
	document.body.append(reading);
	drawing.tabIndex = 0;
	drawing.onpointerover = ({ target }) => choose(texts.has(target) ? target : undefined);
	drawing.onpointerleave = drawing.onblur = () => choose(undefined);
	drawing.onkeydown = event => {
		if (event.key in ARROWS) {
			event.preventDefault();
			const mark = chosen ? markBeside(marks, chosen, ARROWS[event.key]) : marks[0];

			mark?.scrollIntoView({ block: "nearest", inline: "nearest" });
			choose(mark);
		} else if (event.key === "Enter") {
			chosen?.dispatchEvent(new MouseEvent("click", { bubbles: true }));
		} else if (event.key === "Escape") {
			choose(undefined);
		}
	};
}

const hosts = new Set(all("[data-hosts]").flatMap(link => link.dataset.hosts.toLowerCase().split(" ")));
const tables = new Map(all("section[data-first]").map(section => [section.id, new Table(section)]));

all("svg").forEach(addReadings);
document.addEventListener("click", event => {
	const link = event.target.closest("[data-hosts]");

	if (link && tables.has("connections")) {
		event.preventDefault();
		tables.get("connections").goTo(link.dataset.hosts);
	}
});
