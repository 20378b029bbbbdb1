"""Which tokenizer class transformers 5 registers for each model type. A parity test holds this to its tables."""

AS_STORED = "TokenizersBackend"  # the class that loads tokenizer.json as it stands

_TYPES_OF_CLASS = {
    "BartTokenizer": "florence2",
    "BertTokenizer": """
        align bark bert blip bros chinese_clip convbert distilbert electra ernie flava git grounding-dino
        layoutlm megatron-bert mm-grounding-dino nezha nomic_bert qdqbert realm retribert squeezebert tvp vilt
        visual_bert
    """,
    "CohereTokenizer": "aya_vision cohere cohere2",
    "GPT2Tokenizer": """
        blip-2 codegen dbrx emu3 gpt2 gpt_neo gptj hyperclovax_vision_v2 instructblip instructblipvideo jais2
        opt phi starcoder2
    """,
    "GPTNeoXTokenizer": "falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm",
    "GemmaTokenizer": """
        diffusion_gemma gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma shieldgemma2
        t5gemma zaya
    """,
    "LEDTokenizer": "led",
    "LlamaTokenizer": "idefics idefics2",
    "LxmertTokenizer": "lxmert",
    "MPNetTokenizer": "mpnet",
    "MobileBertTokenizer": "mobilebert",
    "MvpTokenizer": "mvp",
    "Qwen2Tokenizer": """
        audioflamingo3 colqwen2 cosmos3_omni dots3_note fun_asr_nano hunyuan_vl internvl lighton_ocr
        llava_onevision1_5 moss_transcribe_diarize ovis2 qianfan_ocr qwen2 qwen2_5_omni qwen2_5_vl qwen2_audio
        qwen2_moe qwen2_vl qwen3 qwen3_asr qwen3_moe qwen3_next qwen3_omni_moe qwen3_vl qwen3_vl_moe vibevoice
    """,
    "Qwen3_5Tokenizer": """
        qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen4 qwen4_exp qwen4_moe qwen4_moe_text qwen4_text
    """,
    "RobertaTokenizer": """
        bart bridgetower clap data2vec-text ibert lilt longformer mega mra roberta roberta-prelayernorm
    """,
    "T5Tokenizer": "mt5 musicgen musicgen_melody switch_transformers t5",
    AS_STORED: """
        EvollaModel arctic aria beam bigbird_pegasus canary chatlm cohere_asr ernie4_5 ernie4_5_moe flex_olmo
        fuyu glm glm4 glm4_moe glm4_moe_lite glm4v glm4v_moe glm_image glmasr got_ocr2 gpt_bigcode
        gradium_phonon_tts granite granitemoe granitemoehybrid granitemoeshared h2ovl_chat hyperclovax
        hyperclovax_vlm internlm2 internlm3 iquestcoder jamba kimi_k25 kimi_linear kosmos-2 llava llava_next
        mimo_v2_flash minicpm3 minicpm_ocr minicpmv minicpmv4_6 minicpmv4_7 minimax_m2 ministral ministral3
        mistral mistral3 mistral_large4 mixtral modernbert modernbert-decoder molmo molmo2 nemo_speechlm
        nemotron nvfp4 nystromformer olmo2 olmo3 olmo_hybrid omniasr opencua openvla paddleocr_vl pegasus_x
        persimmon phi3 phi3_v phimoe pix2struct pixtral pocket_tts smolvlm stablelm step3_vl umt5 vipllava
        voxtral voxtral_realtime xlm-roberta-xl
    """,
    "WhisperTokenizer": "whisper",
    "XLMRobertaTokenizer": "gte jina_embeddings_v3 metaclip_2 trocr xlm-roberta xmod",
}
CLASS_OF_TYPE = {kind: name for name, kinds in _TYPES_OF_CLASS.items() for kind in kinds.split()}

# These types have a class too, but none that classes.py builds.
_OTHERS = """
    aimv2 albert barthez bartpho bert-generation bert-japanese bertweet big_bird biogpt blenderbot
    blenderbot-small byt5 camembert canine clip clipseg clvp code_llama cpm cpmant ctrl data2vec-audio deberta
    deberta-v2 dia dpr ergo esm esmc esmfold2 flaubert fnet fsmt funnel gpt-sw3 gpt_neox_japanese
    granite_speech5_ctc groupvit herbert hubert lasr_ctc lasr_encoder layoutlmv2 layoutlmv3 layoutxlm luke
    m2m_100 marian markuplm mbart mbart50 mgp-str mluke myt5 nemotron3_5_asr nemotron_asr_streaming nllb
    nllb-moe nougat omdet-turbo omniasr_ctc oneformer openai-gpt owlv2 owlvit parakeet_ctc parakeet_rnnt
    parakeet_tdt pegasus perceiver phobert plbart pp_formulanet prophetnet rag reformer rembert roc_bert
    roformer sam3 sam3_video seamless_m4t seamless_m4t_v2 siglip siglip2 speech_to_text speecht5 splinter tapas
    tipsv2 udop unispeech unispeech-sat videoprism vits wav2vec2 wav2vec2-bert wav2vec2-conformer
    wav2vec2_phoneme xclip xglm xlm xlnet yoso
"""
OTHER_TYPES = frozenset(_OTHERS.split())

# For these types the registered class overrules the one that the model's own files name.
_OVERRULED = """
    arctic chatlm cohere_asr ernie4_5 ernie4_5_moe fuyu h2ovl_chat hyperclovax hyperclovax_vision_v2
    hyperclovax_vlm internlm2 internlm3 iquestcoder jamba llava llava_next minicpm3 minicpmv minimax_m2
    modernbert modernbert-decoder molmo molmo2 nemotron nvfp4 opencua openvla paddleocr_vl phi3 phi3_v
    phimoe qwen2 qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen4_exp siglip2 smolvlm step3_vl vipllava
"""
OVERRULED_TYPES = frozenset(_OVERRULED.split())

# These hub models are loaded as stored, whatever their files say.
STORED_BY_NAME = (
    "deepseek-ai/deepseek-r1-distill-llama-*",
    "deepseek-ai/deepseek-coder-*",
    "allenai/dolma2-tokenizer",
    "google/umt5-small",
    "naver-clova-ix/donut-*",
    "salesforce/blip2-opt-*",
    "salesforce/blip2-flan-t5-*",
    "salesforce/instructblip-flan-t5-*",
    "stepfun-ai/step-3.7-*",
)
