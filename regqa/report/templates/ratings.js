// The reviewer's decisions. The browser keeps them until `regqa accept` has put them into the study.
const unstored = new Map();
const storageKey = (scan) => `regqa/${study.key}/${scan.id}`;

function ownRating(scan) {
  try {
    return unstored.get(scan.id) ?? JSON.parse(localStorage.getItem(storageKey(scan)));
  } catch {
    return null;
  }
}

function isPending(scan) {
  const own = ownRating(scan);
  return Boolean(own) && own.time > (scan.kept?.time ?? "");
}

function ratingOf(scan) {
  const { checksum, fingerprint } = scan;
  return (isPending(scan) ? ownRating(scan) : scan.kept) ?? { decision: "undecided", comment: "", checksum, fingerprint };
}

function reviewOf(scan) {
  const { decision, comment, checksum, fingerprint } = ratingOf(scan);
  const isDecided = decision !== "undecided";
  const isStale = isDecided && (checksum !== scan.checksum || fingerprint !== scan.fingerprint);
  return { decision, comment, isStale, isOpen: !isDecided || isStale };
}

// A decision is on the files that are shown. A comment leaves that as it was.
function rate(scan, change) {
  const { checksum, fingerprint } = change.decision || ratingOf(scan).decision === "undecided" ? scan : ratingOf(scan);
  const afterKept = (Date.parse(scan.kept?.time) || 0) + 1; // this clock may lag behind the study's
  const time = new Date(Math.max(Date.now(), afterKept)).toISOString();
  const rating = { ...ratingOf(scan), ...change, checksum, fingerprint, time };
  try {
    localStorage.setItem(storageKey(scan), JSON.stringify(rating));
    unstored.delete(scan.id);
  } catch {
    unstored.set(scan.id, rating);
    find("#forgetful").hidden = false;
  }
}

// As in every table of regqa's, an apostrophe keeps a spreadsheet from evaluating text.
function csvCell(text) {
  const cell = /^'*[=+\-@]/.test(text) ? `'${text}` : text;
  return /[",;|\s]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

function downloadRatings() {
  const rows = [["id", "decision", "comment", "time", "checksum", "fingerprint", "study"]];
  for (const scan of study.scans) {
    const { decision, comment, time, checksum, fingerprint } = ratingOf(scan);
    if (time) rows.push([scan.id, decision, comment.trim(), time, checksum, fingerprint, study.key]);
  }
  const lines = rows.map((row) => `${row.map(csvCell).join(",")}\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" })); // Excel needs the mark for UTF-8
  element("a", { href, download: "ratings.csv" }).click();
  find("#next-step").replaceChildren(commandLine("Keep them with", study.commands.accept));
  find("#next-step").hidden = false;
}

function showProgress() {
  const decided = study.scans.filter((scan) => !reviewOf(scan).isOpen).length;
  const pending = study.scans.filter(isPending).length;
  const unsaved = pending ? `, ${pending} only in this browser` : "";
  find("#progress").textContent = `${decided} of ${study.scans.length} decided${unsaved}`;
}
