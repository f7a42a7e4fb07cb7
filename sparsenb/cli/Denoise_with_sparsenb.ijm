// Denoises the open image with sparsenb, into a new window.
// Another macro can skip the dialog: runMacro(thisFile, "method=fast strength=1 planes=T depth=same");
requires("1.53k");
python = call("java.net.URLDecoder.decode", "PYTHON", "UTF-8"); // a macro cannot spell every path

title = getTitle();
getDimensions(width, height, channels, slices, frames);
isRGB = bitDepth() == 24;
isMovie = frames > 1;
isPlainStack = (slices > 1 && !isMovie) || (slices == 1 && isMovie);
kinds = newArray("Z: slices", "T: frames", "N: unrelated images");
List.setList("method=balanced\nstrength=1\ndepth=32");
List.set("planes", substring(kinds[isMovie], 0, 1));
if (getArgument() == "") {
    Dialog.create("Denoise with sparsenb");
    Dialog.addChoice("Method", newArray("balanced", "fast", "best"));
    Dialog.addNumber("Strength", 1, 2, 5, "");
    if (isPlainStack) Dialog.addChoice("The planes are", kinds, kinds[isMovie]);
    if (!isRGB) Dialog.addCheckbox("Keep the bit depth", false);
    Dialog.show();
    List.set("method", Dialog.getChoice());
    List.set("strength", Dialog.getNumber());
    if (isPlainStack) List.set("planes", substring(Dialog.getChoice(), 0, 1));
    if (!isRGB) { if (Dialog.getCheckbox()) List.set("depth", "same"); }
}
settings = split(getArgument(), " ");
for (i = 0; i < settings.length; i++) {
    if (!matches(settings[i], "(method|strength|planes)=.+|depth=(32|same)")) exit("sparsenb has no setting " + settings[i]);
    List.set(replace(settings[i], "=.*", ""), replace(settings[i], "^[a-z]*=", ""));
}

axes = "";
if (isPlainStack) axes = List.get("planes");
else if (isMovie) axes = "TZ";
if (channels > 1) axes += "C";
axes += "YX";
if (isRGB) axes += "S";
// ImageJ has no floating-point RGB, and calibrates the values only of 8 and 16 bits.
dtype = "float32";
if (isRGB || calibrate(1) != 1 || calibrate(2) != 2 || List.get("depth") == "same") dtype = "same";

// No title ever enters a path, a command or an option, and exec uses no shell.
folder = getDirectory("temp") + "sparsenb-" + d2s(getTime(), 0) + "-" + d2s(random() * 1e9, 0);
said = exec(python, "-I", "-c", "import os, sys; os.mkdir(sys.argv[1], 0o700); print('made')", folder);
if (!startsWith(said, "made")) exit("sparsenb cannot start. If it has moved, install this macro again.\n" + said);
showStatus("Denoising with sparsenb...");
wasBatch = is("Batch Mode");
if (!wasBatch) setBatchMode(true);
original = getImageID();
Stack.getPosition(channel, slice, frame);
hadSelection = selectionType() >= 0;
if (hadSelection) run("Select None");
hasOneTable = channels == 1 && !isRGB;
if (hasOneTable) getLut(reds, greens, blues);
getMinAndMax(low, high);
run("Duplicate...", "title=sparsenb duplicate");
greys = Array.getSequence(256);
if (hasOneTable) setLut(greys, greys, greys); // a colourful table would pass for a palette
saveAs("Tiff", folder + "/image.tif");
close();
selectImage(original);
if (hadSelection) run("Restore Selection");

// ImageJ reads only what a command prints to its standard output.
said = exec(python, "-P", "-c", "import sys; sys.stderr = sys.stdout; from sparsenb.cli import main; main()",
    "denoise", folder + "/image.tif", folder + "/denoised.tif", "--quiet", "--format", "imagej", "--axes", axes,
    "--method", List.get("method"), "--strength", List.get("strength"), "--dtype", dtype);
isDone = File.exists(folder + "/denoised.tif");
if (isDone) open(folder + "/denoised.tif");
exec(python, "-I", "-c", "import shutil, sys; shutil.rmtree(sys.argv[1])", folder);
if (!isDone) exit("The image was not denoised.\n" + said);
if (said != "") print("sparsenb said:\n" + said);

rename(replace(title, "(?i)\\.(ome\\.)?(tiff?|png|jpe?g|czi|lif|nd2)$", "") + " denoised");
if (hasOneTable) {
    setLut(reds, greens, blues);
    setMinAndMax(low, high);
}
if (nSlices > 1) Stack.setPosition(channel, slice, frame);
setOption("Changes", true); // its file is gone, so closing it should ask
if (!wasBatch) setBatchMode(false);
showStatus("");
return "denoised";
