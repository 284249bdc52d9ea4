"""What a visitor may send and start, checked without a browser."""

import zipfile
from dataclasses import replace

import pytest

from czsl_core.errors import UserError
from czsl_core.models.zips import zip_checkpoint
from czsl_core.training.jobs.job import Job
from czsl_core.ui.options import MB, Options
from czsl_core.ui.state import datasets, own_models
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.training_jobs import TrainingJobs
from czsl_core.ui.state.uploads import Upload

FIRST, SECOND = "a" * 32, "b" * 32


@pytest.fixture
def service(registry, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    return Service(registry, Options(public=True).limits(), scratch, tmp_path / "runs")


@pytest.fixture
def workspace(service):
    return service.visitors.admit(FIRST)


@pytest.fixture
def photo(tiny_data):
    return tiny_data.with_name("red-fence-0.png")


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


def test_photos_sent_with_a_table_go_where_it_lists_them(service, workspace, photo, tmp_path):
    labels = table(tmp_path, f"some\\folder\\{photo.name}", "lost.png")
    datasets.use_upload(workspace, service.limits, sent(labels, photo))
    with pytest.raises(UserError, match="1 photo of the dataset cannot be read"):
        datasets.usable(workspace.data, skip_bad=False)
    (sample,) = datasets.usable(workspace.data, skip_bad=True).samples
    assert sample.path.read_bytes() == photo.read_bytes()


def test_a_refused_dataset_leaves_the_last_one_and_no_files(
    service, workspace, tiny_zip, photo, tmp_path
):
    datasets.use_upload(workspace, service.limits, sent(tiny_zip))
    before = set(service.scratch.rglob("*"))

    def refused(cause, *files, **limits):
        with pytest.raises(UserError, match=cause):
            datasets.use_upload(workspace, replace(service.limits, **limits), sent(*files))

    refused("not a dataset", photo)
    refused("outside the upload", table(tmp_path, photo), photo)
    refused("outside the upload", table(tmp_path, f"../{photo.name}"), photo)
    refused("Several photos are named x.png", table(tmp_path, "a/x.png", "b/x.png"), photo)
    refused("96 photos, past this app's limit of 95", tiny_zip, dataset_photos=95)
    refused("16 attribute × object pairs", tiny_zip, dataset_pairs=15)
    refused("past the limit", tiny_zip, upload_bytes=1_000)
    with zipfile.ZipFile(swollen := tmp_path / "swollen.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("red fence/a.png", bytes(6 * MB))
    refused("swollen.zip unpacks to more than", swollen, upload_bytes=MB)
    assert workspace.data.dataset.name == tiny_zip.name
    assert set(service.scratch.rglob("*")) == before


def test_public_training_is_one_small_capped_job_at_a_time(
    service, workspace, tiny_zip, monkeypatch
):
    jobs, other, caps = TrainingJobs(service), service.visitors.admit(SECOND), []
    for preset, epochs in (("ut-zappos", ""), ("quick", "31"), ("quick", "1.5")):
        with pytest.raises(UserError, match=r"no preset|1 to 30"):
            jobs.settings("cams", preset, epochs)

    def start(*job, max_seconds, real=Job.start):
        caps.append(max_seconds)
        return real(*job, max_seconds=max_seconds)

    monkeypatch.setattr(Job, "start", start)
    for each in (workspace, other):
        datasets.use_upload(each, service.limits, sent(tiny_zip))
    settings, photos = jobs.settings("cams", "quick", "30"), workspace.data.dataset.samples
    jobs.start(workspace, settings, "", skip_bad=False)
    try:
        with pytest.raises(UserError, match="one runs at a time"):
            jobs.start(other, settings, "", skip_bad=False)
        datasets.use_upload(workspace, service.limits, sent(tiny_zip))
        service.visitors.sweep(idle_seconds=0)
        assert all(sample.path.exists() for sample in photos)
        assert not other.kept.exists()
    finally:
        workspace.training.job.stop()
    assert caps == [600]
    service.visitors.sweep(idle_seconds=0)
    assert not list(service.scratch.iterdir())


def test_training_that_is_off_is_refused(registry, tmp_path):
    service = Service(registry, Options(training="off").limits(), tmp_path, tmp_path)
    with pytest.raises(UserError, match="turned off"):
        TrainingJobs(service).settings("cams", "quick", "")


def test_a_visitors_models_are_theirs_and_few(service, trained, tmp_path):
    (archive := tmp_path / "mine.zip").write_bytes(zip_checkpoint(trained("cams")))
    names = [own_models.upload(service, FIRST, *sent(archive)) for _ in range(3)]
    with pytest.raises(UserError, match="You have 3 models"):
        own_models.upload(service, FIRST, *sent(archive))
    assert service.predictor(FIRST, names[0]).name == "mine (yours)"
    for token in (SECOND, None):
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
    monkeypatch.setattr(backbone, "run_block", lambda b, x: ran.append(b) or run_block(b, x))
    for name in registry.names * 2:
        service.encode(service.photos.get("cat.jpg").photo, registry.shared(name))
    assert [ran.count(block) for block in backbone.blocks[:2]] == [1, 1]
