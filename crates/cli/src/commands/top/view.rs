//! The screen: a table of VFs, and below it the chosen one in detail. It is laid out for 80 by 24.

use std::collections::VecDeque;

use microtome::operator::{VfInfo, VfState, Work};
use microtome_host::{CoreList, Size};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Max, Min};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{
    Block, Borders, Cell, Paragraph, RenderDirection, Row, Sparkline, Table, TableState, Wrap,
};

use super::history::{History, VfHistory};
use crate::table;
use crate::terminal::{Escaped, counted};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Below this there is no room for the chosen VF's chart and its models.
const DETAIL_HEIGHT: u16 = 7;
const CHART_HEIGHT: u16 = 10;
const MAX_NAME_WIDTH: usize = 12;

#[derive(Default)]
pub struct View {
    pub vfs: TableState,
    /// Why the last reading failed.
    pub problem: Option<String>,
}

impl View {
    pub fn draw(&mut self, frame: &mut Frame<'_>, history: &History) {
        let tracks = Vec::from_iter(history.0.values());
        let rows = u16::try_from(tracks.len() + 1).unwrap_or(u16::MAX);
        let [title, body] = Layout::vertical([Length(1), Fill(1)]).areas(frame.area());
        draw_title(frame, title, &tracks);

        let Some(last) = tracks.len().checked_sub(1) else {
            let text = self.problem.as_deref().unwrap_or("no VF is enabled");
            let text = Paragraph::new(Escaped(text).to_string()).wrap(Wrap { trim: true });
            return frame.render_widget(text, body);
        };
        let chosen = self.vfs.selected().unwrap_or(0).min(last);
        self.vfs.select(Some(chosen));

        let least = if body.height > 2 * DETAIL_HEIGHT {
            DETAIL_HEIGHT
        } else {
            0
        };
        let [list, detail] = Layout::vertical([Max(rows), Min(least)]).areas(body);
        self.draw_vfs(frame, list, &tracks);
        if detail.height >= DETAIL_HEIGHT {
            draw_detail(frame, detail, tracks[chosen]);
        }
    }

    fn draw_vfs(&mut self, frame: &mut Frame<'_>, area: Rect, tracks: &[&VfHistory]) {
        // The column is there only where something can be borrowed.
        let has_elastic = tracks.iter().any(|track| track.vf().elastic);
        let borrowed_width = has_elastic.then_some(8);
        let names = tracks.iter().filter_map(|track| track.vf().name.as_ref());
        let name_width = names
            .map(|name| name.len().min(MAX_NAME_WIDTH))
            .max()
            .unwrap_or(0);
        let fixed = [4 + u16::try_from(name_width).unwrap_or(0), 4, 11, 6, 8, 8];
        let taken = fixed.iter().sum::<u16>() + 7 + borrowed_width.map_or(0, |it| it + 1);
        let spare = area.width.saturating_sub(taken);
        let tenant_width = (spare * 2 / 3).min(60);
        let history_width = spare - tenant_width;
        let [id, busy, memory, rate, p50, p99] = fixed;
        let widths = [
            id,
            tenant_width,
            busy,
            history_width,
            memory,
            rate,
            p50,
            p99,
        ];
        let widths = widths.into_iter().chain(borrowed_width);

        let row = |track: &&VfHistory| {
            let (vf, busy) = (track.vf(), track.utilisation.back().copied());
            let mut cells = vec![
                format!("{:>3} {}", vf.id, vf.name.as_deref().unwrap_or_default()).into(),
                tenant(vf, tenant_width.into()).into(),
                right(busy.map_or("-".to_owned(), |busy| format!("{:.0}%", 100.0 * busy))),
                bars(&track.utilisation, history_width.into()).into(),
                memory_use(vf),
            ];
            if let Some(interval) = &track.interval {
                cells.push(rate_of(interval.work.ops, interval.seconds));
                cells.extend(latencies(&interval.work));
                cells.extend(
                    vf.elastic
                        .then(|| right(format!("{:.1}", interval.borrowed))),
                );
            }
            Row::new(cells)
        };

        let headings = [
            " VF".into(),
            "TENANT".into(),
            right("BUSY"),
            "HISTORY".into(),
        ];
        let numbers = ["MEMORY", "OPS/S", "P50", "P99"].into_iter();
        let numbers = numbers.chain(has_elastic.then_some("BORROWED")).map(right);
        let table = Table::new(tracks.iter().map(row), widths)
            .header(Row::new(headings.into_iter().chain(numbers)).reversed())
            .row_highlight_style(Style::new().bold());
        frame.render_stateful_widget(table, area, &mut self.vfs);

        // Bold alone is lost in some terminals.
        let line = self
            .vfs
            .selected()
            .unwrap_or(0)
            .saturating_sub(self.vfs.offset());
        if let Some(row) = area.rows().nth(1 + line) {
            frame.render_widget("▸", row);
        }
    }
}

fn draw_title(frame: &mut Frame<'_>, area: Rect, tracks: &[&VfHistory]) {
    let is_assigned = |track: &&&VfHistory| track.vf().state == VfState::Assigned;
    let assigned = tracks.iter().filter(is_assigned).count();
    let intervals = tracks.iter().filter_map(|track| track.interval.as_ref());
    let rate = intervals.fold(0.0, |sum, it| sum + it.work.ops as f64 / it.seconds);

    let summary = format!(
        "  {}, {assigned} assigned, {} ops/s",
        counted(tracks.len(), "VF"),
        table::amount(rate.round())
    );
    frame.render_widget(Line::from("↑↓ choose  q quit".dim()).right_aligned(), area);
    frame.render_widget(Line::from_iter(["microtome".bold(), summary.into()]), area);
}

fn draw_detail(frame: &mut Frame<'_>, area: Rect, track: &VfHistory) {
    let vf = track.vf();
    let mut facts = vec![format!("VF {}", vf.id)];
    facts.extend(vf.name.clone());
    facts.push(vf.address.clone());
    facts.push(match vf.sms {
        Some(sms) => format!("{sms} SMs of {}", vf.device),
        None => format!("cores {}", CoreList(vf.cores.clone())),
    });
    facts.extend(vf.tenants.first().map(|it| format!("user {}", it.user)));
    facts.push(format!("{} mapped", Size(vf.host_memory_used_bytes)));

    facts.extend(
        vf.tenants
            .first()
            .map(|it| Escaped(&it.command).to_string()),
    );

    let block = Block::new()
        .borders(Borders::TOP)
        .title(format!("─ {} ", facts.join(" · ")));
    let models = track.interval.as_ref().map_or(0, |it| it.models.len());
    let rows = u16::try_from(models + 1).unwrap_or(u16::MAX);
    let [_gap, area] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    let inner = block.inner(area);
    let height = inner.height.saturating_sub(rows).clamp(2, CHART_HEIGHT);
    let [chart, list] = Layout::vertical([Length(height), Fill(1)]).areas(inner);
    frame.render_widget(block, area);

    let [axis, chart] = Layout::horizontal([Length(5), Fill(1)]).areas(chart);
    for (label, row) in [
        ("100%", axis.rows().next()),
        ("  0%", axis.rows().next_back()),
    ] {
        frame.render_widget(label.dim(), row.unwrap_or_default());
    }
    let newest_first = track.utilisation.iter().rev();
    let sparkline = Sparkline::default()
        .data(newest_first.map(|&busy| steps(busy, 1000) as u64))
        .max(1000)
        .direction(RenderDirection::RightToLeft);
    frame.render_widget(sparkline.cyan(), chart);
    draw_models(frame, list, track);
}

fn draw_models(frame: &mut Frame<'_>, area: Rect, track: &VfHistory) {
    let Some(interval) = &track.interval else {
        return;
    };
    let row = |(name, work): &(String, Work)| {
        let rates = [work.rows, work.failed_ops, work.ops].map(|it| rate_of(it, interval.seconds));
        let name = Cell::from(Escaped(name).to_string());
        Row::new([name].into_iter().chain(rates).chain(latencies(work)))
    };

    let numbers = ["ROWS/S", "FAILED/S", "OPS/S", "P50", "P99"].map(right);
    let widths = [
        Fill(1),
        Length(8),
        Length(9),
        Length(6),
        Length(8),
        Length(8),
    ];
    let table = Table::new(interval.models.iter().map(row), widths)
        .header(Row::new(["MODEL".into()].into_iter().chain(numbers)).reversed());
    frame.render_widget(table, area);
}

fn right(text: impl Into<String>) -> Cell<'static> {
    Line::from(text.into()).right_aligned().into()
}

/// The first process's command and id, and the count of the others. The command is cut to fit.
fn tenant(vf: &VfInfo, width: usize) -> Span<'static> {
    let Some(first) = vf.tenants.first() else {
        let state = vf.state.to_string();
        return if vf.state == VfState::Failed {
            state.red()
        } else {
            state.dim()
        };
    };

    let mut suffix = first.pid.map(|pid| format!(" {pid}")).unwrap_or_default();
    if vf.tenants.len() > 1 {
        suffix += &format!(" +{}", vf.tenants.len() - 1);
    }
    let command = Escaped(&first.command).to_string();
    let room = width.saturating_sub(suffix.len());
    format!("{command:.room$}{suffix}").into()
}

fn memory_use(vf: &VfInfo) -> Cell<'static> {
    let cell = right(format!(
        "{}/{}",
        table::size(vf.memory_used_bytes),
        table::size(vf.memory_bytes)
    ));
    match vf.memory_used_bytes > vf.memory_bytes / 10 * 9 {
        true => cell.red(),
        false => cell,
    }
}

fn rate_of(count: u64, seconds: f64) -> Cell<'static> {
    right(table::amount(count as f64 / seconds))
}

fn latencies(work: &Work) -> [Cell<'static>; 2] {
    [0.5, 0.99].map(|quantile| match work.latency(quantile) {
        Some(latency) => right(table::time(latency.as_nanos() as f64)),
        None => right("-"),
    })
}

/// The last `width` readings, with the newest on the right.
fn bars(utilisation: &VecDeque<f64>, width: usize) -> Line<'static> {
    let bar = |&busy: &f64| {
        let bar = Span::from(BARS[steps(busy, 7)].to_string());
        match busy {
            ..=0.0 => bar.fg(Color::DarkGray),
            ..0.9 => bar.cyan(),
            _ => bar.yellow(),
        }
    };
    let shown = utilisation
        .iter()
        .skip(utilisation.len().saturating_sub(width));
    Line::from_iter(shown.map(bar)).right_aligned()
}

/// A share from 0 to 1, as the nearest number from 0 to `max`.
#[allow(clippy::cast_possible_truncation, reason = "it is within `max`")]
fn steps(share: f64, max: u16) -> usize {
    (share.clamp(0.0, 1.0) * f64::from(max)).round() as usize
}
