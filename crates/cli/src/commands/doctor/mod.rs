//! `microtome doctor`

mod gpu;
mod machine;
mod peers;
mod tool;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;

use crate::terminal::{self, Escaped};

/// One line of the report.
struct Finding {
    verdict: Verdict,
    subject: String,
    text: String,
    /// What to install or do.
    remedy: Option<String>,
}

enum Verdict {
    Offered,
    /// It works, but not as well as it could.
    Limited,
    Absent,
}

impl Finding {
    fn offered(subject: impl Display, text: impl Display) -> Self {
        Self {
            verdict: Verdict::Offered,
            subject: subject.to_string(),
            text: text.to_string(),
            remedy: None,
        }
    }

    fn limited(subject: impl Display, text: impl Display) -> Self {
        Self {
            verdict: Verdict::Limited,
            ..Self::offered(subject, text)
        }
    }

    fn absent(subject: impl Display, text: impl Display) -> Self {
        Self {
            verdict: Verdict::Absent,
            ..Self::offered(subject, text)
        }
    }

    fn remedy(self, remedy: impl Display) -> Self {
        Self {
            remedy: Some(remedy.to_string()),
            ..self
        }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let verdict = match self.verdict {
            Verdict::Offered => "ok",
            Verdict::Limited => "warn",
            Verdict::Absent => "no",
        };
        let (subject, text) = (Escaped(&self.subject), Escaped(&self.text));
        writeln!(out, "  {verdict:<5} {subject:<18} {text}")?;
        match &self.remedy {
            Some(remedy) => writeln!(out, "{:27}-> {}", "", Escaped(remedy)),
            None => Ok(()),
        }
    }
}

/// Fails only if models cannot run on the CPU. Everything else that it checks is optional.
pub fn execute() -> Result<()> {
    print("Processor", &machine::processor()?)?;
    print("Virtual functions", &machine::virtual_functions())?;
    print("GPU", &gpu::examine())?;
    print("Drivers and guests", &peers::examine())
}

fn print(heading: &str, findings: &[Finding]) -> Result<()> {
    terminal::print(|out| {
        writeln!(out, "{heading}")?;
        findings.iter().try_for_each(|finding| finding.write(out))
    })
}
