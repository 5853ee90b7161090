"""The report's style sheet."""

CSS = """
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --ink: #1a2230; --faint: #5f6b7c; --rule: #e3e7ed;
  --good: #1f9d6b; --idle: #a9b3c1; --bad: #d93a49; --pace: #d9820b;
  --series0: #2563d9; --series1: #12a594; --series2: #9d5bd2;
  --series3: #d9820b; --series4: #d6409f; --series5: #6b7a90;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0f131a; --card: #181e28; --ink: #e6eaf0; --faint: #98a4b5; --rule: #2b3442;
    --good: #3cc48d; --idle: #5c6878; --bad: #ff6b78; --pace: #f5ad42; --series0: #6aa1ff;
  }
}
* { box-sizing: border-box; }
body {
  margin: 0 auto; padding: 32px 20px; max-width: 1080px; background: var(--page); color: var(--ink);
  font: 15px/1.5 system-ui, -apple-system, "Segoe UI", Roboto, sans-serif; overflow-wrap: break-word;
}
h1 { margin: 0; font-size: 28px; line-height: 1.25; letter-spacing: -0.02em; }
h2 { margin: 0 0 12px; font-size: 18px; }
h3 { margin: 20px 0 2px; font-size: 15px; }
h2 + h3 { margin-top: 0; }
p { margin: 8px 0; }
header p { margin: 2px 0; color: var(--faint); }
.note, footer { color: var(--faint); font-size: 13px; }
h3 .note { margin-left: 8px; font-weight: 400; }
.badge {
  margin-left: 12px; padding: 2px 10px; border: 1px solid var(--pace); border-radius: 99px;
  font-size: 13px; font-weight: 500; letter-spacing: 0; vertical-align: middle; white-space: nowrap;
}
section, .tiles div { background: var(--card); border: 1px solid var(--rule); border-radius: 10px; }
section { margin: 14px 0; padding: 18px 22px; break-inside: avoid; }
.tiles {
  display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 14px; margin: 20px 0 0;
}
.tiles div { padding: 12px 16px; }
.tiles dt, .tiles dd { margin: 0; color: var(--faint); font-size: 13px; }
.tiles dt + dd { color: var(--ink); font-size: 26px; font-weight: 650; letter-spacing: -0.02em; }
.bar { display: flex; gap: 2px; height: 14px; border-radius: 7px; overflow: hidden; }
.bar span { min-width: 3px; }
.legend { display: flex; flex-wrap: wrap; gap: 2px 20px; margin: 8px 0; padding: 0; font-size: 13px; }
.legend li { display: flex; align-items: center; gap: 7px; }
.legend i { width: 11px; height: 11px; border-radius: 3px; background: currentColor; flex: none; }
.legend .area { opacity: 0.3; }
.legend .line, .legend .dashes { width: 18px; height: 0; border-radius: 0; border-top: 2px solid; }
.legend .dashes { border-top-style: dashed; background: none; }
.diagnosis {
  padding: 9px 14px; border-left: 3px solid var(--pace); border-radius: 0 6px 6px 0; background: var(--page);
}
figure, .scroll { margin: 8px 0; overflow-x: auto; }
svg { display: block; width: 100%; min-width: 640px; height: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13.5px; }
th, td { padding: 6px 18px 6px 0; text-align: left; vertical-align: top; }
th:last-child, td:last-child { padding-right: 0; }
th { color: var(--faint); font-weight: 500; white-space: nowrap; }
td { border-top: 1px solid var(--rule); }
.long { min-width: 180px; overflow-wrap: anywhere; }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
code { font: 0.95em ui-monospace, Menlo, Consolas, monospace; }
"""
