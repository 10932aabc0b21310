"""Drafts and stand-ins: short cuts that must give what the plain way does, and notice what it notices."""

from contextlib import closing
from itertools import pairwise

import pytest

from counterfoil.analytics.archive import folder, layout, segments
from counterfoil.analytics.archive.folder import Archive
from counterfoil.api.demo.player import play
from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import Tampered
from counterfoil.ledger.format.chain import Chain
from tests.analytics.archive.test_archive import COUNT, edit
from tests.support import forgery

SIZE = 7_500


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("archive") / "home"
    return home, play(Settings(home), SIZE)


@pytest.fixture
def archive(log, monkeypatch):
    monkeypatch.setattr(folder, "FAR_BEHIND_ENTRIES", 0)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1}, raising=False)
    home = log.service.home
    with closing(Archive(log.service.store, home, (None, home.embedded_store_path, None))) as opened:
        yield opened


def grow(log, count):
    for _ in range(count):
        log.ask()


def test_spans_leave_no_gap_and_a_short_tail():
    for size in range(0, 70_000, 509):
        spans = list(layout.spans(0, size))
        assert all(one.stop == following.start for one, following in pairwise(spans))
        assert 0 <= size - sum(map(len, spans)) < 1_024
        assert sum(layout.name_of(span).endswith(layout.STAND_IN) for span in spans) <= 4
    assert list(layout.spans(16_385, 20_000)) == []


def test_drafts_hold_what_the_log_does_on_both_sides_of_a_change_of_key(log, archive, monkeypatch):
    plainly, write = [], Archive._write
    monkeypatch.setattr(Archive, "_write", lambda *given: plainly.append(given[2]) or write(*given))
    contents, entries, chain = archive.update(), log.entries(), Chain()
    for entry in entries:
        chain.add(entry)
    assert contents.chain.save() == chain.save()
    spans = list(layout.spans(0, SIZE))
    assert plainly == [span for span in spans if any(period.named_at in span for period in chain.keys)] != spans[:1]
    with closing(segments.connect()) as connection:
        for span, path in zip(spans, contents.segments, strict=True):
            assert segments.holds_exactly(connection, path, entries[span.start : span.stop])
    assert (archive.repair(), list(archive.folder.glob("*.draft"))) == ([], [])


@pytest.mark.parametrize("seq", [1_024, 1_500, 2_047, 7_000])
@pytest.mark.parametrize("harm", ["signature", "event", "deleted"])
def test_no_draft_of_damaged_entries_is_kept(log, archive, seq, harm):
    entries = log.entries()
    forgery.unprotect(log)
    if harm == "deleted":
        log.sql("DELETE FROM entries WHERE seq = ?", [seq])
    else:
        resigned, edited = entries[seq][:-90] + entries[0][-90:], entries[seq].replace(b'"actor":"', b'"actor":"x')
        log.sql("UPDATE entries SET entry = ? WHERE seq = ?", [resigned if harm == "signature" else edited, seq])
    with pytest.raises(Tampered):
        archive.update()
    kept = {path.name for path in archive.folder.glob("0*") if path.suffix != ".seal"}
    assert kept == {layout.name_of(span) for span in layout.spans(0, SIZE) if span.stop <= seq}


def test_an_edited_stand_in_misleads_no_answer_and_is_reported(log, archive):
    truth, path = log.rows(COUNT), archive.update().segments[-1]
    assert path.suffix == layout.STAND_IN
    path.rename(plain := path.with_suffix(layout.SEGMENT))
    edit(plain, "* REPLACE ('ALLOW' AS decision)")
    plain.rename(path)
    assert log.rows(COUNT) == truth
    assert archive.repair() == [path.name]


def test_stand_ins_go_once_they_are_replaced_and_no_question_is_running(log, archive):
    stand_ins = [path for path in archive.update().segments if path.suffix == layout.STAND_IN]
    grow(log, 8_192 - SIZE)
    assert log.rows("SELECT count(*), count(DISTINCT seq) FROM events") == [[8_193, 8_193]]
    assert [path.exists() for path in stand_ins] == [True, True]
    archive.close()
    log.rows(COUNT)
    assert list(archive.folder.glob("0*.*.*")) == []
