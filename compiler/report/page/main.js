document.addEventListener("DOMContentLoaded", () => {
  const report = JSON.parse(document.getElementById("report").textContent);
  document.querySelector("h1").textContent = `${report.name}: ${report.peak_bytes} bytes`;
});
