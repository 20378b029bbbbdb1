"""Model types by what happens past their declared length, as forward passes of tiny models show."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A table with one row for each position. gptj, codegen and mpt are here: their rotary and ALiBi tables are
# built once, at the declared size.
TABLE = _names("""
    albert bart bert bert-generation big_bird bigbird_pegasus biogpt blenderbot blenderbot-small
    chinese_clip_text_model clip_text_model codegen convbert ctrl deberta deberta-v2 distilbert electra
    ernie flaubert fnet git gpt2 gpt_bigcode gpt_neo gptj layoutlm led marian mbart megatron-bert
    mobilebert mpt mra mvp nystromformer openai-gpt opt pegasus perceiver plbart reformer rembert
    roc_bert roformer siglip_text_model splinter squeezebert trocr whisper xlm yoso
""")

# A table whose positions are counted from the pad id.
AFTER_PADDING = _names("""
    altclip_text_model camembert data2vec-text esm ibert layoutlmv3 lilt longformer luke markuplm
    roberta roberta-prelayernorm xlm-roberta xlm-roberta-xl xmod
""")

# Nothing overflows: the declared length is the context that the model was trained for.
UNBOUNDED = _names("""
    afmoe apertus apertus1p5_text arcee aria_text axk1 axk2 bailing_hybrid bamba beam bitnet bloom
    cohere cohere2 cohere2_moe cpmant cwm dbrx deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4
    diffllama doge dory dots1 dots3_note_text emu3 emu3_text_model ergo ernie4_5 ernie4_5_moe esmc
    eurobert exaone exaone4 exaone_moe falcon falcon_h1 falcon_mamba flex_olmo flint fsmt funnel fuyu
    gemma gemma2 gemma3 gemma3_text gemma3n_text gemma4 gemma4_text gemma4_unified gemma4_unified_text
    glm glm4 glm4_moe glm4_moe_lite glm_moe_dsa got_ocr2 gpt_neox gpt_neox_japanese gpt_oss granite
    granite_swa granitemoe granitemoe_swa granitemoehybrid granitemoeshared gte helium hrm_text
    hunyuan_v1_dense hunyuan_v1_moe hy_v3 hy_v4 hyperclovax inkling2_loop_text inkling2_text
    inkling_text internlm3 iquestcoder jais2 jamba jetmoe jina_embeddings_v3 kimi_linear kolibri1 laguna
    lara_mini lfm2 lfm2_moe lfm3 llama llama4 llama4_text longcat_flash longt5 m2m_100 mamba mamba2
    mellum mimo_v2_flash minicpm3 minicpm5_moe minimax minimax_m2 minimax_m3_vl_text ministral
    ministral3 mistral mixtral mllama mllama_text_model modernbert modernbert-decoder modernvbert mt5
    nanochat nemotron nemotron_h neomme nllb-moe nomic_bert olmo olmo2 olmo3 olmo_hybrid olmoe param2moe
    pegasus_x persimmon phi phi3 phi4_multimodal phimoe prophetnet qwen2 qwen2_moe qwen3 qwen3_5
    qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next qwen4 qwen4_exp qwen4_exp_text
    qwen4_moe qwen4_moe_text qwen4_text recurrent_gemma rwkv sarvam_mla sarvam_moe seamless_m4t
    seamless_m4t_v2 seed_oss smollm3 solar_open stablelm starcoder2 switch_transformers t5
    t5_gemma_module t5gemma t5gemma2 t5gemma2_decoder t5gemma2_text tapas ultrabert ultravbert umt5
    vaultgemma xglm xlnet xlstm youtu zaya
""")
# Likewise: these compute rotary positions in several dimensions, for text, images and video.
_ROTARY_WITH_VISION = _names("""
    ernie4_5_vl_moe glm4v glm4v_moe glm_ocr paddleocr_vl qwen2_5_omni qwen2_5_vl qwen2_vl qwen3_omni_moe qwen3_vl
    qwen3_vl_moe
""")
UNBOUNDED |= _ROTARY_WITH_VISION | {f"{name}_text" for name in _ROTARY_WITH_VISION}

# Not trained to predict the next token, so labels are not shifted.
ENCODERS = _names("""
    albert bert big_bird camembert convbert data2vec-text deberta deberta-v2 distilbert electra ernie
    esm esmc eurobert flaubert fnet funnel gte ibert jina_embeddings_v3 layoutlm layoutlmv3 lilt
    longformer luke markuplm megatron-bert mobilebert modernbert mpnet mra nomic_bert nystromformer
    perceiver rembert roberta roberta-prelayernorm roc_bert roformer splinter squeezebert tapas
    ultrabert xlm-roberta xlm-roberta-xl xmod yoso
""")

# Older configs of these types may leave out is_encoder_decoder.
ENCODER_DECODERS = _names("""
    bart bigbird_pegasus blenderbot blenderbot-small encoder-decoder fsmt led longt5 m2m_100 marian
    mbart mt5 mvp nllb-moe pegasus pegasus_x plbart prophetnet seamless_m4t seamless_m4t_v2
    switch_transformers t5 t5gemma t5gemma2 umt5
""")

# Given no target, these feed their source to the decoder too, whose position table may be the smaller.
DECODE_THEIR_SOURCE = _names("bart bigbird_pegasus led mbart mvp plbart")
