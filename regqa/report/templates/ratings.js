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

function pendingRating(scan) {
  const own = ownRating(scan);
  return own && own.time > (scan.kept?.time ?? "") ? own : null;
}

// The study's, under what the browser has. That has no decision if the reviewer has only commented.
function ratingOf(scan) {
  const { checksum, fingerprint } = scan;
  return { decision: "undecided", comment: "", checksum, fingerprint, ...scan.kept, ...pendingRating(scan) };
}

function reviewOf(scan) {
  const { decision, comment, checksum, fingerprint } = ratingOf(scan);
  const isDecided = decision !== "undecided";
  const isStale = isDecided && (checksum !== scan.checksum || fingerprint !== scan.fingerprint);
  return { decision, comment, isStale, isOpen: !isDecided || isStale };
}

// A decision is on the files that are shown.
function rate(scan, change) {
  const subject = change.decision ? { checksum: scan.checksum, fingerprint: scan.fingerprint } : {};
  const afterKept = (Date.parse(scan.kept?.time) || 0) + 1; // this clock may lag behind the study's
  const time = new Date(Math.max(Date.now(), afterKept)).toISOString();
  const rating = { ...pendingRating(scan), ...change, ...subject, time };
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
    const isCommentOnly = pendingRating(scan) && !pendingRating(scan).decision; // the study may know more than this page
    if (time) rows.push([scan.id, isCommentOnly ? "" : decision, comment.trim(), time, checksum, fingerprint, study.key]);
  }
  const lines = rows.map((row) => `${row.map(csvCell).join(",")}\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" })); // Excel needs the mark for UTF-8
  element("a", { href, download: "ratings.csv" }).click();
  find("#next-step").replaceChildren(commandLine("Keep them with", study.commands.accept));
  find("#next-step").hidden = false;
}

function showProgress() {
  const decided = study.scans.filter((scan) => !reviewOf(scan).isOpen).length;
  const pending = study.scans.filter(pendingRating).length;
  const unsaved = pending ? `; changes only in this browser: ${pending}` : "";
  find("#progress").textContent = `${decided} of ${study.scans.length} decided${unsaved}`;
}
