"""What a visitor may send and start, checked without a browser."""

import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

from czsl_core.errors import UserError
from czsl_core.models.checkpoint import read_tensors, save_checkpoint
from czsl_core.models.record import read_record
from czsl_core.models.zips import zip_checkpoint
from czsl_core.training.jobs.job import Job
from czsl_core.ui.components.photo_panel import Question
from czsl_core.ui.options import MB, Options
from czsl_core.ui.state import datasets, own_models
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.training_jobs import TrainingJobs
from czsl_core.ui.state.uploads import Upload

FIRST, SECOND = "a" * 32, "b" * 32


@pytest.fixture
def service(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "uploads"))
    (scratch := tmp_path / "scratch").mkdir()
    return Service(registry, Options(public=True).limits(), scratch, tmp_path / "runs")


@pytest.fixture
def workspace(service):
    return service.visitors.admit(FIRST)


def sent(*paths):
    return [Upload(path, path.name) for path in paths]


def table(folder, *images):
    path = folder / "labels.csv"
    path.write_text("image,attribute,object\n" + "".join(f"{i},red,fence\n" for i in images))
    return path


def test_the_app_is_private_unless_others_can_reach_it(monkeypatch):
    monkeypatch.delenv("GRADIO_SERVER_NAME", raising=False)
    assert (Options().host, Options().is_public) == ("127.0.0.1", False)
    assert Options().limits().job_seconds is None
    assert Options(share=True).is_public
    assert Options(host="0.0.0.0").is_public
    monkeypatch.setenv("SPACE_ID", "user/space")
    assert Options().limits().job_seconds == 600


def test_the_owner_widens_or_turns_off_training(monkeypatch):
    monkeypatch.setenv("CZSL_MAX_PHOTOS", "900")
    assert Options(public=True).limits().dataset_photos == 900
    full = Options(public=True, training="full").limits()
    assert (full.public, full.dataset_photos, full.job_seconds) == (True, None, None)
    assert not Options(training="off").limits().training
    monkeypatch.setenv("CZSL_MAX_PHOTOS", "many")
    with pytest.raises(UserError, match="give a number"):
        Options()


@pytest.mark.slow
def test_gradio_is_imported_only_once_its_folder_is_set():
    check = "import sys, czsl_core.cli.app; assert 'gradio' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_key_finds_only_a_file_in_the_folder_of_uploads(monkeypatch, tmp_path):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(uploads := tmp_path / "uploads"))
    uploads.mkdir()
    for file in (uploads / "in.png", tmp_path / "out.png"):
        file.touch()
    assert Upload.at("in.png", "C:\\photos\\mine.png").name == "mine.png"
    for key in ("../out.png", str(tmp_path / "out.png")):
        with pytest.raises(UserError, match="was not uploaded"):
            Upload.at(key)


def test_a_public_app_reads_no_path(service, workspace, tiny_data):
    with pytest.raises(UserError, match="reads no folder"):
        datasets.use_path(workspace, service.limits, str(tiny_data))


def test_photos_sent_with_a_table_are_found_by_name(service, workspace, photo, tmp_path):
    for listed in (f"some\\folder\\{photo.name}", photo, f"../{photo.name}"):
        datasets.use_upload(workspace, service.limits, sent(table(tmp_path, listed), photo))
        (sample,) = workspace.data.dataset.samples
        assert sample.path.is_relative_to(workspace.kept)

    labels = table(tmp_path, photo.name, "lost.png")
    datasets.use_upload(workspace, service.limits, sent(labels, photo))
    with pytest.raises(UserError, match="1 photo of the dataset cannot be read"):
        datasets.for_training(workspace.data, skip_bad=False)
    (sample,) = datasets.for_training(workspace.data, skip_bad=True).samples
    assert sample.path.read_bytes() == photo.read_bytes()


def test_a_dataset_that_is_being_read_outlasts_its_replacement(service, workspace, tiny_zip):
    datasets.use_upload(workspace, service.limits, sent(tiny_zip))
    with workspace.reading() as data:
        datasets.use_upload(workspace, service.limits, sent(tiny_zip))
        assert data.dataset.samples[0].path.exists()
    datasets.remove_unused(workspace)
    assert not data.source.folder.exists()


def test_jobs_and_their_data_outlast_a_restart(registry, trained, tiny_zip, tmp_path):
    def start_again():
        service = Service(registry, Options().limits(), tmp_path / "scratch", tmp_path / "runs")
        return service, service.visitors.admit(None), TrainingJobs(service)

    service, workspace, jobs = start_again()
    for name in ("first", "second"):
        datasets.use_upload(workspace, service.limits, sent(tiny_zip))
        jobs.start(workspace, jobs.settings("cams", "quick", "500"), name, skip_bad=False)
        workspace.job(name).stop()
    datasets.use_upload(workspace, service.limits, sent(tiny_zip))
    draft = replace(read_record(trained("cams")), finished=False)  # Its best epoch so far.
    save_checkpoint(workspace.runs / "first", draft, *read_tensors(trained("cams"), draft))

    service, workspace, jobs = start_again()
    datasets.restore(workspace, service.limits)
    assert workspace.data.dataset.name == tiny_zip.name
    assert service.own_choices(None) == [("first (yours, unfinished)", "yours:first")]
    assert [status.state for status in workspace.jobs().values()] == ["stopped", "stopped"]
    for name in ("first", "second"):
        assert all(s.path.exists() for s in workspace.job(name).request().dataset.samples)
    jobs.resume(workspace, "first")
    try:
        assert next(iter(workspace.jobs().items()))[0] == "first"
        assert not service.own_choices(None)
    finally:
        workspace.job("first").stop()


def test_a_refused_dataset_leaves_the_last_one_and_no_files_for_long(
    service, workspace, tiny_zip, photo, tmp_path
):
    datasets.use_upload(workspace, service.limits, sent(tiny_zip))
    before = set(service.scratch.rglob("*"))

    def refused(cause, *files, **limits):
        with pytest.raises(UserError, match=cause):
            datasets.use_upload(workspace, replace(service.limits, **limits), sent(*files))

    (notes := tmp_path / "notes.doc").write_text("Neither a table nor a photo.")
    refused("not a dataset", notes)
    other = photo.with_name("red-fence-1.png")
    refused("outside the upload|no photo", table(tmp_path, other), photo)
    refused("Several files are named", table(tmp_path, photo.name), photo, photo)
    refused("96 photos, past this app's limit of 95", tiny_zip, dataset_photos=95)
    refused("16 attribute × object pairs", tiny_zip, dataset_pairs=15)
    refused("past the limit", tiny_zip, upload_bytes=1_000)
    with zipfile.ZipFile(swollen := tmp_path / "swollen.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("red fence/a.png", bytes(6 * MB))
    refused("swollen.zip unpacks to more than", swollen, upload_bytes=MB)
    assert workspace.data.dataset.name == tiny_zip.name
    datasets.use_upload(workspace, service.limits, sent(tiny_zip))
    assert len(set(service.scratch.rglob("*"))) == len(before)


def test_a_table_mended_on_disk_never_trains_with_its_old_labels(registry, photo, tmp_path):
    service = Service(registry, Options().limits(), tmp_path / "scratch", tmp_path / "runs")
    workspace, jobs = service.visitors.admit(None), TrainingJobs(service)
    labels = table(tmp_path, photo, photo.with_name("red-fence-1.png"))
    datasets.use_path(workspace, service.limits, str(labels))

    labels.write_text(labels.read_text().replace(",red,", ",blue,", 1))
    jobs.start(workspace, jobs.settings("cams", "quick", ""), "mended", skip_bad=False)
    (job := workspace.job("mended")).stop()
    assert [sample.attribute for sample in job.request().dataset.samples] == ["blue", "red"]

    labels.write_text(labels.read_text().replace(",blue,", ",green,"))
    with pytest.raises(UserError, match="have changed since this job started"):
        jobs.resume(workspace, "mended")
    jobs.dismiss(workspace, "mended")
    assert not workspace.jobs()
    assert job.log_file.exists()


def test_public_training_is_one_small_capped_job_at_a_time(
    service, workspace, tiny_zip, monkeypatch
):
    jobs, other, caps = TrainingJobs(service), service.visitors.admit(SECOND), []
    for preset, epochs in (("ut-zappos", ""), ("quick", "31"), ("quick", "1.5")):
        with pytest.raises(UserError, match=r"no preset|1 to 30"):
            jobs.settings("cams", preset, epochs)

    def start(*job, max_seconds, real=Job.start, **options):
        caps.append(max_seconds)
        return real(*job, max_seconds=max_seconds, **options)

    monkeypatch.setattr(Job, "start", start)
    for each in (workspace, other):
        datasets.use_upload(each, service.limits, sent(tiny_zip))
    settings, photos = jobs.settings("cams", "quick", "30"), workspace.data.dataset.samples
    jobs.start(workspace, settings, "", skip_bad=False)
    try:
        with pytest.raises(UserError, match="one runs at a time"):
            jobs.start(other, settings, "", skip_bad=False)
        datasets.use_upload(workspace, service.limits, sent(tiny_zip))
        service.sweep(idle_seconds=0)
        assert all(sample.path.exists() for sample in photos)
        assert not other.kept.exists()
    finally:
        workspace.job("my-cams").stop()
    assert caps == [600]
    own_models.delete(service, FIRST, "yours:my-cams")
    assert not workspace.jobs()
    assert not photos[0].path.exists()
    service.sweep(idle_seconds=0)
    assert not list(service.scratch.iterdir())


def test_training_that_is_off_is_refused(registry, tmp_path):
    service = Service(registry, Options(training="off").limits(), tmp_path, tmp_path)
    with pytest.raises(UserError, match="turned off"):
        TrainingJobs(service).settings("cams", "quick", "")


def test_a_visitors_models_are_theirs_and_few(service, trained, tmp_path):
    (archive := tmp_path / "mine.zip").write_bytes(zip_checkpoint(trained("cams")))
    names = [own_models.upload(service, FIRST, *sent(archive)) for _ in range(3)]
    with pytest.raises(UserError, match="You have 3 models or jobs"):
        own_models.upload(service, FIRST, *sent(archive))
    assert service.predictor(FIRST, names[0]).name == "mine (yours)"
    for token in (SECOND, "c" * 32):
        for action in (Service.predictor, own_models.download, own_models.delete):
            with pytest.raises(UserError, match="There is no model"):
                action(service, token, names[0])
    own_models.delete(service, FIRST, names[1])
    assert list(service.visitors.find(FIRST).models()) == ["mine", "mine-3"]


def test_an_uploaded_model_is_whole_and_chooses_no_backbone(service, workspace, trained, tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "model.zip", "w") as zipped:
        zipped.write(trained("cams") / "config.json", "inner/config.json")
    with pytest.raises(UserError, match="'model' is damaged"):
        own_models.upload(service, FIRST, *sent(archive))

    config = (trained("cams") / "config.json").read_text().replace("tiny-siglip", "tiny-clip")
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("config.json", config)
    with pytest.raises(UserError, match="needs the backbone tiny-clip"):
        own_models.upload(service, FIRST, *sent(archive))
    assert not workspace.models()


def test_a_visitor_is_told_no_path_and_no_fault_of_ours(service, workspace):
    said = service.describe(UserError(f"'{workspace.kept}/datasets/a.csv' is empty."))
    assert said == "'a.csv' is empty."
    assert "secret" not in service.describe(KeyError("secret"))


def test_models_share_one_backbone_and_a_photos_frozen_blocks(service, registry, monkeypatch):
    backbone, ran = registry.backbone, []
    assert all(registry.shared(name).model.backbone is backbone for name in registry.names)
    run_block = backbone.run_block
    monkeypatch.setitem(vars(backbone), "run_block", lambda b, x: ran.append(b) or run_block(b, x))
    for name in registry.names * 2:
        service.photos.get("cat.jpg").encode(registry.shared(name))
    assert [ran.count(block) for block in backbone.blocks[:2]] == [1, 1]


def test_zero_gpu_is_called_once_for_a_photo(service, registry, monkeypatch):
    calls = []
    monkeypatch.setattr("czsl_core.ui.zero_gpu.prepare", lambda photos, _: calls.extend(photos))
    for name in registry.names * 2:
        Question(service, None, "cat.jpg", name).rank()
    assert len(calls) == 1
