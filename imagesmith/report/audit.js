// Opens the cause that a link in the audit's grid leads to, and leads back from it.
function reveal() {
  const cause = document.getElementById(location.hash.slice(1));
  if (!(cause instanceof HTMLDetailsElement)) return;
  cause.open = true;
  cause.querySelector("summary").focus();
}

for (const back of document.querySelectorAll(".back")) {
  back.addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector(`#grid a[href="#${back.closest(".square").id}"]`).focus();
  });
}
// A link that is followed a second time changes no hash.
document.getElementById("grid").addEventListener("click", (event) => {
  if (event.target.closest("a")) setTimeout(reveal);
});
addEventListener("hashchange", reveal);
reveal();
