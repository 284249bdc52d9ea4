"""The whole page: the tabs, and the panels that stand beside them."""

from functools import partial
from pathlib import Path

import gradio as gr

from czsl_core.ui import api
from czsl_core.ui.components.dataset_panel import DatasetPanel
from czsl_core.ui.components.events import hidden_text, html
from czsl_core.ui.components.frame import Frame
from czsl_core.ui.components.markup import tag
from czsl_core.ui.components.photo_panel import PhotoPanel
from czsl_core.ui.components.visits import VisitorViews, VisitorWiring, offer_deletion
from czsl_core.ui.state.service import Service
from czsl_core.ui.state.workspace import visitor_key
from czsl_core.ui.tabs import attention, collection, compare, evaluate, open_world, predict, train

STYLESHEETS = sorted(Path(__file__).parent.rglob("*.css"))
SCRIPTS = sorted(Path(__file__).parent.rglob("*.js"))
THEME = gr.themes.Base(
    primary_hue="indigo",
    secondary_hue="indigo",
    neutral_hue="slate",
    radius_size="lg",
    font=[gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700)), "system-ui", "sans-serif"],
).set(
    body_background_fill="*neutral_50",
    body_text_color_subdued="*neutral_500",
    block_background_fill_dark="*neutral_900",
    block_title_text_color="*body_text_color",
    block_radius="12px",
    block_title_text_weight="600",
    border_color_primary_dark="*neutral_800",
    input_background_fill_dark="*neutral_800",
    button_primary_background_fill="*primary_600",
    button_primary_background_fill_hover="*primary_500",
    button_large_text_size="*text_md",
)
_SHOW_TAB = "() => {{ czsl.remember('tab', '{0}'); return czsl.showTab('{0}'); }}"
_RECALL_TAB = "() => { document.getElementById(`${czsl.tabBeforeReload}-button`)?.click(); }"
_HEADER = tag(
    "header",
    tag("h1", "Compositional zero-shot learning"),
    tag(
        "p",
        "Name the ",
        tag("span.object", "object"),
        " in a photo and its state, or ",
        tag("span.attribute", "attribute"),
        ", even if the model never saw the two together.",
    ),
)


def build_page(service: Service) -> gr.Blocks:
    with gr.Blocks(
        title="Compositional zero-shot learning",
        analytics_enabled=False,
        fill_width=True,
    ) as page:
        html(_HEADER)
        visitor = gr.BrowserState("", storage_key="czsl-visitor")
        arrived = page.load(
            visitor_key, visitor, visitor, api_visibility="private", show_progress="hidden"
        )
        wiring, views = VisitorWiring(service, visitor), VisitorViews(service, arrived, visitor)
        frame = Frame(
            service, wiring, views, visitor, hidden_text("predict"), arrived, hidden_text()
        )
        with gr.Column(elem_id="workbench"):
            photos, datasets = PhotoPanel(frame), DatasetPanel(frame)
            builders = {
                "Predict": partial(predict.build, photos),
                "Compare": partial(compare.build, photos),
                "Attention": partial(attention.build, photos),
                "Open world": partial(open_world.build, photos),
                "Collection": partial(collection.build, datasets),
                "Train": partial(train.build, datasets, photos),
                "Evaluate": partial(evaluate.build, datasets, photos.model),
            }
            with gr.Tabs(overflow_behavior="wrap", elem_id="tabs"):
                for title, build in builders.items():
                    name = title.lower().replace(" ", "-")
                    with gr.Tab(title, elem_id=name, render_children=True) as tab:
                        build()
                    tab.select(None, outputs=frame.tab, js=_SHOW_TAB.format(name))
        arrived.then(None, js=_RECALL_TAB)
        offer_deletion(frame)
        frame.keep_pickers_current()
        api.build(service)
    return page
