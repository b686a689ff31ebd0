#include "cli/commands.h"

const Command COMMANDS[COMMAND_COUNT] = {
    [COMMAND_TRANSLATE] =
        {"translate", "-m MODEL [OPTION]... [TEXT]...",
         "Translate, summarise or follow instructions with an encoder-decoder",
         "Prints one line for each argument, each line of --input, or each line of\n"
         "standard input. Search settings default to the checkpoint's. With --from and\n"
         "--to and no model, it takes the OPUS-MT model for that pair. A Markdown, HTML,\n"
         "subtitle, catalogue, Word or CSV file comes back as the same document.\n",
         "xfrun translate -m google-t5/t5-small --from en --to de \"The house is wonderful.\"\n"
         "xfrun translate -m model.pb -i news.en.gz -o news.de --beam 4\n"
         "xfrun translate --from en --to de -i guide.md -o guide.de.md\n"
         "xfrun translate -m model.pb -i corpus.en -o part2.de --shard 2/8 --resume\n",
         true, command_input},
    [COMMAND_GENERATE] =
        {"generate", "-m MODEL [OPTION]... [PROMPT]...", "Continue a prompt",
         "Prints the continuation of each prompt. One prompt given as an argument is\n"
         "printed as it is generated. Encoder-decoders work too.\n",
         "xfrun generate -m openai-community/gpt2 --top-p 0.9 --seed 1 \"Once upon a time\"\n"
         "xfrun generate -m openai-community/gpt2 -i prompts.txt -o out.jsonl --stop .\n",
         true, command_input},
    [COMMAND_CHAT] =
        {"chat", "-m MODEL [OPTION]... [MESSAGE]...", "Answer messages with a chat model",
         "Puts each line into the model's chat template as a user's message, and prints\n"
         "the answer. A JSON record may hold a whole conversation as \"messages\". On a\n"
         "terminal with no input, it holds a conversation.\n",
         "xfrun chat -m HuggingFaceTB/SmolLM2-135M-Instruct \"What is the capital of France?\"\n"
         "xfrun chat -m model.pb --system \"Be brief.\" -i questions.jsonl -o answers.jsonl\n",
         true, command_chat},
    [COMMAND_SCORE] =
        {"score", "-m MODEL [OPTION]... [TEXT]...", "Give the log-probability of a text",
         "Prints the summed natural log-probability of the matching line of --target.\n"
         "Without --target, a decoder-only model scores the line itself.\n",
         "xfrun score -m google-t5/t5-small --from en --to de -i news.en --target news.de\n"
         "xfrun score -m openai-community/gpt2 \"The cat sat on the mat.\"\n",
         true, command_input},
    [COMMAND_EMBED] =
        {"embed", "-m MODEL [OPTION]... [TEXT]...", "Turn text into vectors with an encoder",
         "Prints the numbers of each line's vector. An output named *.npy gets a NumPy\n"
         "array of float32 with one row for each line.\n",
         "xfrun embed -m sentence-transformers/all-MiniLM-L6-v2 \"A sentence.\"\n"
         "xfrun embed -m model.pb -i lines.txt -o vectors.npy --pooling mean --normalize\n",
         true, command_input},
    [COMMAND_CLASSIFY] =
        {"classify", "-m MODEL [OPTION]... [TEXT]...", "Label a text, or each of its tokens",
         "Prints the label of each line, or with a token or CRF head one tag for each\n"
         "token. JSON Lines output adds scores, and entities with their character spans.\n"
         "A head with one output, such as a reranker's, prints its score.\n",
         "xfrun classify -m dslim/bert-base-NER --format jsonl \"Ada lives in London.\"\n"
         "xfrun classify -m sentiment.pb -i reviews.txt -o labels.txt\n"
         "xfrun classify -m reranker.pb -i queries.txt --pair passages.txt\n",
         true, command_input},
    [COMMAND_TOKENIZE] =
        {"tokenize", "-m MODEL [OPTION]... [TEXT]...", "Show a model's exact input ids",
         "Prints the ids that the model is given for each line, as --ids takes them.\n",
         "xfrun tokenize -m google-t5/t5-small --from en --to de \"The house is wonderful.\"\n"
         "xfrun tokenize -m google-t5/t5-small --decode \"644 4598 229 19250 5 1\"\n",
         true, command_input},
    [COMMAND_TRANSCRIBE] =
        {"transcribe", "-m MODEL [OPTION]... [RECORDING]...", "Turn speech into text",
         "Prints one line for each recording: WAV, FLAC, MP3, Ogg or Opus, of any rate\n"
         "and length (- is standard input). --input is a list with a path, or a key and\n"
         "a path, on each line. The language is detected unless --from names it, and\n"
         "--to en translates. An output named *.srt or *.vtt gets subtitles.\n",
         "xfrun transcribe -m openai/whisper-small talk.mp3 -o talk.srt\n"
         "xfrun transcribe -m openai/whisper-base -i wav.scp -o out.jsonl --timestamps word\n",
         true, command_transcribe},
    [COMMAND_BENCH] =
        {"bench", "(-m MODEL | --shape NAME) [OPTION]... | decoding ARGUMENT...",
         "Time a sweep of batch sizes, lengths and beam widths",
         "A timed run goes from ids on the host to ids on the host: the encoder, exactly\n"
         "--out-len steps and the search. `bench decoding` takes the 13 arguments of\n"
         "FasterTransformer's decoding_example.\n",
         "xfrun bench --shape transformer-big --batch 1,8,32 --seq-len 16,32,64 --beam 4\n"
         "xfrun bench -m google-t5/t5-small -i news.en --outputs - --format md\n"
         "xfrun bench decoding 4 1 8 64 2048 30000 6 32 32 512 0 0.6 1\n",
         true, command_bench},
    [COMMAND_SERVE] =
        {"serve", "-m [NAME=]MODEL... [OPTION]...", "Serve models over HTTP",
         "Answers clients of OpenAI, Cohere, Jina and LibreTranslate, and has a page at /\n"
         "to try the models. Search and chat options are the defaults for requests. Any\n"
         "address but loopback needs a key. SIGTERM finishes what is running.\n",
         "xfrun serve -m HuggingFaceTB/SmolLM2-135M-Instruct -m t5=google-t5/t5-small\n"
         "xfrun serve -m model.pb --host 0.0.0.0 --port 8080 --api-key-file keys.txt\n",
         false, command_serve},
    [COMMAND_CONVERT] =
        {"convert", "-m MODEL -o FILE [OPTION]...", "Write a model as one .pb, .pb.gz or .h5 file",
         "The file holds the weights, search defaults and tokenizer. Without --dtype or\n"
         "--quantize it keeps the stored types and loses nothing.\n",
         "xfrun convert -m google-t5/t5-small -o t5-small.pb\n"
         "xfrun convert -m t5-small.pb -o t5-small-int8.h5 --quantize int8\n",
         false, command_convert},
    [COMMAND_INSPECT] = {"inspect", "-m MODEL [OPTION]...", "Describe a model",
                         "Shows its format, family, sizes, languages and search defaults.\n",
                         "xfrun inspect -m t5-small.pb\n", false, command_inspect},
    [COMMAND_DOCTOR] = {"doctor", "[OPTION]...", "Check the build, libraries, driver and devices",
                        "Shows versions, what is wrong, and the fix.\n", "xfrun doctor\n", false,
                        command_doctor},
};
