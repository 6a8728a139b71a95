// The gangs, those that wait first; and one gang with its members.

import { h } from "../core/dom.js";
import { number, plural } from "../core/format.js";
import { href } from "../core/route.js";
import { answer } from "../parts/answer.js";
import { found, searchBox } from "../parts/search.js";
import { column, numeric, table } from "../parts/table.js";
import { badge, bar, card, cause, empty, nodeLink, pageTitle, podLink, tile, tiles } from "../parts/widgets.js";

const TONES = { Scheduled: "good", Partial: "bad" };

export function gangs(name) {
  if (name)
    return [
      pageTitle(`Gang ${name}`),
      answer("gangs", {}, (said) => oneGang(said.gangs.find((gang) => gang.name === name))),
    ];
  return [
    pageTitle("Gangs", searchBox("Search gangs and reasons")),
    answer("gangs", {}, (said) => allGangs(said.gangs)),
  ];
}

const stateOf = ({ state }) => badge(state, TONES[state] ?? "warn");
const boundOf = ({ bound, minMembers }) => `${number(bound)} of ${minMembers ? number(minMembers) : "?"}`;
const because = ({ causes }) => causes.map(({ message }) => message).join("; ");

function allGangs(all) {
  if (!all.length) {
    return empty(
      "There are no gangs",
      "Pods that share the label ",
      h("code", "scheduling.x-k8s.io/pod-group"),
      " start together, or not at all.",
    );
  }
  const waiting = all.filter(({ state }) => state !== "Scheduled").length;
  const rows = table(
    "gangs",
    found(all, (gang) => `${gang.name} ${gang.state} ${because(gang)}`),
    [
      column("Gang", ({ name }) => h("a", { href: href("gangs", name) }, name)),
      column("State", stateOf),
      column("Bound, of those needed", (gang) => h("div.usage", bar(gang.bound, gang.minMembers), boundOf(gang))),
      numeric("Pending", ({ pending }) => pending),
      column("Because", because),
    ],
    100,
  );
  return card(`${plural(all.length, "gang")}, ${number(waiting)} not scheduled`, rows ?? empty("No gang matches"));
}

function oneGang(gang) {
  if (!gang) return empty("There is no such gang", "Its pods may have finished.");
  const members = table(
    "members",
    gang.members,
    [
      column("Pod", ({ pod }) => podLink(pod)),
      column("Node", ({ node }) => nodeLink(node) || badge("pending", "warn")),
      column("Reserved for it", ({ reserved }) => nodeLink(reserved)),
    ],
    100,
  );
  return [
    tiles(
      tile("State", stateOf(gang), gang.topologyKey && `within one ${gang.topologyKey}`),
      tile("Bound, of those needed", [boundOf(gang), bar(gang.bound, gang.minMembers)]),
      tile("Pending", number(gang.pending)),
    ),
    gang.causes.length > 0 &&
      card(
        "Why it waits",
        gang.causes.map((one) => cause(one)),
      ),
    card(plural(gang.members.length, "member"), members),
  ];
}
