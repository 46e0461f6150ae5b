// Light and dark. The style sheet holds the colours, and canvases read them from it.

const themeValue = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Follows the system until the button is pressed.
function startTheme(choices) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const use = (theme) => {
    document.documentElement.dataset.theme = theme;
    byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
    choices.set({ theme });
  };
  const followSystem = () => use(system.matches ? "dark" : "light");
  system.addEventListener("change", followSystem);
  byId("theme").addEventListener("click", () => {
    system.removeEventListener("change", followSystem);
    use(choices.theme === "dark" ? "light" : "dark");
  });
  followSystem();
}
