import pytest
import transformers

from bridgelib.backbones.language.template import Template, tokenize, tokenize_each
from bridgelib.captioning.settings import PromptSettings
from bridgelib.captioning.turns import Prompter
from bridgelib.core.errors import BridgeError
from tests.standins import SMOLLM, SMOLLM_INSTRUCT
from tests.tiny import tokenizer


def test_a_real_chat_template_is_cut_around_the_image():
    words = SMOLLM_INSTRUCT.pretrained(transformers.AutoTokenizer)
    template, (question, answer) = Template.of(words, chat=True), tokenize_each(words, ["What is it?", "A dog."])
    turns = [{"role": "user", "content": "What is it?"}, {"role": "assistant", "content": "A dog."}]
    ours = [*template.opening, *question, *template.cue, *answer, template.end]
    assert ours == words.apply_chat_template(turns)["input_ids"][:-1]


def test_a_chat_turn_ends_with_the_templates_token_and_plain_text_with_the_tokenizers():
    words = tokenizer(chat=True)
    assert words.decode(Template.of(words, chat=True).end) == "<|stop|>"
    assert words.decode(Template.of(words, chat=False).end) == "<|end|>"


@pytest.mark.parametrize("text", ["a <|endoftext|> b <|im_end|>", "طفلة صغيرة تتسلق", "一只狗"])
def test_users_text_stays_text(text):
    words = SMOLLM.pretrained(transformers.AutoTokenizer)
    assert words.decode(tokenize(words, text), skip_special_tokens=True) == text


def test_the_cue_is_that_of_a_whole_turn_and_closes_the_block_of_thoughts(models):
    lm = models.lm("jais3")
    template = Prompter.of(lm.description, PromptSettings()).template
    assert [lm.tokenizer.decode(part) for part in (template.opening, template.cue, template.end)] == [
        "<|ifm|im_start|>user\n",
        "<|ifm|im_end|><|ifm|im_start|>assistant\n<ifm|think>\n\n</ifm|think>\n",
        "<|ifm|im_end|>",
    ]


def test_a_space_before_the_answer_goes_with_its_first_word():
    words = tokenizer()
    words.chat_template = "[INST] {{ messages[0].content }} [/INST] {{ messages[1].content }} <|end|>"
    template = Template.of(words, chat=True)
    assert (words.decode(template.cue), template.answer_lead, template.end) == (" [/INST]", " ", 0)


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize("named_end", ["<|end|>", "<|stop|>"])
def test_a_base_model_with_a_template_ends_on_the_token_that_it_knows(chat, named_end):
    words = tokenizer(chat=True)
    words.eos_token = named_end
    assert words.decode(Template.of(words, chat=chat, stops=[0]).end) == "<|end|>"


def test_the_ends_that_a_model_knows_are_read_from_its_generation_config(models):
    assert models.lm(chat=True).description.stops == [0, 2]
    assert models.lm().description.stops == [0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{ raise_exception('A system turn comes first.') }}", "A system turn comes first"),
        ("{{ messages[0].content + 1 }}", "fails on a question"),
        ("{% for", "fails on a question"),
        ("{{ messages[0].content }}", "no place"),
        ("{{ messages[1].content }} {{ messages[0].content }}", "no place"),
    ],
)
def test_a_template_that_cannot_be_used_is_refused_with_the_way_out(text, cause):
    words = tokenizer()
    words.chat_template = text
    with pytest.raises(BridgeError, match=f"{cause}.*prompt.chat_template=false"):
        Template.of(words, chat=True)
